//! The few MPI functions that we call, found at run time, under any of the three binary interfaces in use.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, mem, ptr};

use crate::system::{self, lock};
use crate::{Error, Result};

/// What differs between the interfaces. A handle is an address, or else an `int`.
struct Abi {
    int_handles: bool,
    world: usize,
    byte: usize,
    errors_return: usize,
    status_ignore: usize,
    any_source: c_int,
    thread_serialized: c_int,
}

const STANDARD: Abi = Abi {
    int_handles: false,
    world: 0x101,
    byte: 0x247,
    errors_return: 0x143,
    status_ignore: 0,
    any_source: -1,
    thread_serialized: 2048,
};

const MPICH: Abi = Abi {
    int_handles: true,
    world: 0x4400_0000,
    byte: 0x4c00_010d,
    errors_return: 0x5400_0001,
    status_ignore: 1,
    any_source: -2,
    thread_serialized: 2,
};

macro_rules! functions {
    ($($name:ident),*) => {
        #[allow(non_snake_case)]
        struct Functions { $($name: unsafe extern "C" fn()),* }

        impl Functions {
            fn find(library: &libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: these symbols are functions. `call!` gives each its true type before calling it.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?),* }) }
            }
        }
    };
}

functions!(
    MPI_Initialized,
    MPI_Init_thread,
    MPI_Finalize,
    MPI_Comm_dup,
    MPI_Comm_free,
    MPI_Comm_rank,
    MPI_Comm_size,
    MPI_Comm_set_errhandler,
    MPI_Isend,
    MPI_Irecv,
    MPI_Test,
    MPI_Cancel,
    MPI_Error_string
);

/// Calls a function with arguments cast to the given types, where `Handle` is the library's type for handles.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let _one_at_a_time = lock(&$library.turn);
        if $library.abi.int_handles {
            call!(@with c_int, $library.functions.$name, $($argument => $type),*)
        } else {
            call!(@with usize, $library.functions.$name, $($argument => $type),*)
        }
    }};
    (@with $handle:ty, $function:expr, $($argument:expr => $type:ty),*) => {{
        #[allow(dead_code)]
        type Handle = $handle;
        mem::transmute::<unsafe extern "C" fn(), unsafe extern "C" fn($($type),*) -> c_int>($function)($($argument as $type),*)
    }};
}

/// Room for a handle of either kind, which the library fills in.
#[derive(Clone, Copy)]
#[repr(C)]
union AnyHandle {
    address: usize,
    number: c_int,
}

const NO_HANDLE: AnyHandle = AnyHandle { address: 0 };

pub(super) struct Library {
    pub path: PathBuf,
    abi: Abi,
    functions: Functions,
    turn: Mutex<()>,
}

/// File names of the library, those of the launcher's MPI first.
fn file_names() -> Vec<&'static str> {
    let (open_mpi, mpich): (&[_], &[_]) = if cfg!(target_os = "macos") {
        (&["libmpi.40.dylib"], &["libmpi.12.dylib"])
    } else {
        (&["libmpi.so.40"], &["libmpich.so.12", "libmpi.so.12"])
    };
    let standard = if cfg!(target_os = "macos") { "libmpi_abi.1.dylib" } else { "libmpi_abi.so.1" };
    match ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"].map(|name| env::var_os(name).is_some()) {
        [true, _] => [open_mpi, &[standard]].concat(),
        [false, true] => [mpich, &[standard]].concat(),
        [false, false] => [open_mpi, mpich, &[standard]].concat(),
    }
}

/// Beside the launcher that started this process, beside the one on the path, then wherever the system looks.
fn candidates() -> Vec<PathBuf> {
    let is_launcher = |program: &PathBuf| {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        ["mpi", "prte", "orte", "hydra"].iter().any(|prefix| name.starts_with(prefix))
    };
    let launchers = system::ancestors().map(|(_, program)| program).filter(is_launcher);
    let folders =
        launchers.chain(system::find_on_path("mpirun")).filter_map(|it| Some(it.parent()?.parent()?.join("lib")));
    let names = file_names();
    let beside: Vec<_> = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name))).collect();
    beside.into_iter().filter(|path| path.exists()).chain(names.iter().map(PathBuf::from)).collect()
}

impl Library {
    pub fn find(chosen: Option<&Path>) -> Result<Self> {
        let mut problems = Vec::new();
        for path in chosen.map_or_else(candidates, |path| vec![path.to_owned()]) {
            match Self::load(path) {
                Ok(library) => return Ok(library),
                Err(problem) => problems.push(problem.to_string()),
            }
        }
        Err(Error::cannot("load an MPI library", problems.join("; "))
            .help("install Open MPI or MPICH, or set VULKHLO_MPI_LIBRARY to the library's path"))
    }

    fn load(path: PathBuf) -> Result<Self, libloading::Error> {
        // SAFETY: an MPI library is made to be loaded. Its plug-ins need its symbols to be global.
        let library: libloading::Library = unsafe {
            #[cfg(unix)]
            {
                use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
                Library::open(Some(&path), RTLD_NOW | RTLD_GLOBAL)?.into()
            }
            #[cfg(not(unix))]
            libloading::Library::new(&path)?
        };
        // It starts threads and installs hooks, so it is never unloaded.
        let library = mem::ManuallyDrop::new(library);
        Ok(Self { functions: Functions::find(&library)?, abi: detect(&library)?, path, turn: Mutex::new(()) })
    }

    /// Starts MPI unless the program has. Returns whether it did.
    pub fn initialize(&self) -> Result<bool> {
        let (mut initialized, mut provided): (c_int, c_int) = (0, 0);
        // SAFETY: the types are the standard's, and the standard allows null for the program's arguments.
        let code = unsafe {
            call!(self, MPI_Initialized(&raw mut initialized => *mut c_int));
            if initialized != 0 {
                return Ok(false);
            }
            call!(self, MPI_Init_thread(ptr::null_mut::<c_void>() => *mut c_void, ptr::null_mut::<c_void>() => *mut c_void,
                self.abi.thread_serialized => c_int, &raw mut provided => *mut c_int))
        };
        if code != 0 || provided < self.abi.thread_serialized {
            return Err(Error::cannot(
                "start MPI for use by threads",
                format!("error {code}, thread level {provided}"),
            ));
        }
        Ok(true)
    }

    /// # Safety
    /// No channel or request may be used afterwards.
    unsafe fn finalize(&self) {
        // SAFETY: the type is the standard's.
        unsafe { call!(self, MPI_Finalize()) };
    }

    fn check(&self, code: c_int, action: &str) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let (mut text, mut length) = ([0u8; 1024], 0 as c_int);
        // SAFETY: the buffer is longer than MPI_MAX_ERROR_STRING in all three interfaces.
        unsafe {
            call!(self, MPI_Error_string(code => c_int, text.as_mut_ptr() => *mut c_char, &raw mut length => *mut c_int))
        };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        Err(Error::cannot(format!("{action} through MPI"), text))
    }
}

fn detect(library: &libloading::Library) -> Result<Abi, libloading::Error> {
    let (mut major, mut minor): (c_int, c_int) = (0, 0);
    // SAFETY: the type is the standard's, which allows this call before MPI starts.
    unsafe {
        if let Ok(version) =
            library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>(b"MPI_Abi_get_version")
        {
            version(&raw mut major, &raw mut minor);
        }
    }
    // SAFETY: only the symbol's address is taken.
    let address = |name: &str| unsafe { library.get::<*mut c_void>(name.as_bytes()).map(|symbol| *symbol as usize) };
    Ok(match address("ompi_mpi_comm_world") {
        _ if major >= 1 => STANDARD,
        Ok(world) => {
            let (byte, errors_return) = (address("ompi_mpi_byte")?, address("ompi_mpi_errors_return")?);
            Abi { world, byte, errors_return, thread_serialized: 2, ..STANDARD }
        }
        Err(_) => MPICH,
    })
}

/// Ends MPI as the process exits, if all ranks can be counted on to do the same.
pub(super) fn finalize_at_exit() {
    extern "C" fn at_exit() {
        if let Some(library) = super::settle() {
            // SAFETY: `settle` returns the library only when all channels are closed, and lets no other be opened.
            unsafe { library.finalize() };
        }
    }
    unsafe extern "C" {
        safe fn atexit(callback: extern "C" fn()) -> c_int;
    }
    atexit(at_exit);
}

/// A copy of `MPI_COMM_WORLD`, so that our messages meet nobody else's.
pub(super) struct Channel {
    library: &'static Library,
    handle: AnyHandle,
    pub rank: usize,
    pub size: usize,
}

/// A send or receive under way. It owns its buffer, and if it is dropped unfinished, leaves that to the library.
pub(super) struct Request {
    handle: AnyHandle,
    buffer: Vec<u8>,
    active: bool,
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.active {
            mem::forget(mem::take(&mut self.buffer));
        }
    }
}

impl Channel {
    /// Every rank must call this.
    pub fn open(library: &'static Library) -> Result<Self> {
        let mut channel = Self { library, handle: NO_HANDLE, rank: 0, size: 0 };
        let (mut rank, mut size): (c_int, c_int) = (0, 0);
        // SAFETY: the types are the standard's, and the handles are those of the detected interface.
        unsafe {
            let code =
                call!(library, MPI_Comm_dup(library.abi.world => Handle, &raw mut channel.handle => *mut Handle));
            library.check(code, "join the other ranks")?;
            call!(library, MPI_Comm_set_errhandler(channel.raw() => Handle, library.abi.errors_return => Handle));
            call!(library, MPI_Comm_rank(channel.raw() => Handle, &raw mut rank => *mut c_int));
            call!(library, MPI_Comm_size(channel.raw() => Handle, &raw mut size => *mut c_int));
        }
        Ok(Self { rank: rank as usize, size: size as usize, ..channel })
    }

    fn raw(&self) -> usize {
        // SAFETY: all the union's bytes are initialized, and any are valid for either field.
        unsafe { if self.library.abi.int_handles { self.handle.number as usize } else { self.handle.address } }
    }

    /// Sends the first `length` bytes.
    pub fn send(&self, buffer: Vec<u8>, length: usize, peer: usize, tag: c_int) -> Result<Request> {
        assert!(length <= buffer.len());
        let (library, mut request) = (self.library, Request { handle: NO_HANDLE, buffer, active: true });
        // SAFETY: the types are the standard's, and the request keeps the buffer until the send is complete.
        let code = unsafe {
            call!(library, MPI_Isend(request.buffer.as_ptr() => *const u8, length => c_int, library.abi.byte => Handle,
                peer => c_int, tag => c_int, self.raw() => Handle, &raw mut request.handle => *mut Handle))
        };
        library.check(code, "send").map(|()| request)
    }

    /// Receives at most a full buffer, from `peer` or from anyone.
    pub fn receive(&self, buffer: Vec<u8>, peer: Option<usize>, tag: c_int) -> Result<Request> {
        let (library, mut request) = (self.library, Request { handle: NO_HANDLE, buffer, active: true });
        let source = peer.map_or(library.abi.any_source, |peer| peer as c_int);
        // SAFETY: as in `send`; nobody else sees the buffer until the receive is complete.
        let code = unsafe {
            call!(library, MPI_Irecv(request.buffer.as_mut_ptr() => *mut u8, request.buffer.len() => c_int,
                library.abi.byte => Handle, source => c_int, tag => c_int, self.raw() => Handle,
                &raw mut request.handle => *mut Handle))
        };
        library.check(code, "receive").map(|()| request)
    }

    /// Lets the library work, and gives the buffer back, once, when the request is complete.
    pub fn test(&self, request: &mut Request) -> Result<Option<Vec<u8>>> {
        let (library, mut complete) = (self.library, 0 as c_int);
        if request.active {
            // SAFETY: the types are the standard's, and the request is one of this library's.
            let code = unsafe {
                call!(library, MPI_Test(&raw mut request.handle => *mut Handle, &raw mut complete => *mut c_int,
                    library.abi.status_ignore => *mut c_void))
            };
            library.check(code, "transfer data")?;
            request.active = complete == 0;
        }
        Ok((complete != 0).then(|| mem::take(&mut request.buffer)))
    }

    /// Withdraws a last receive, and frees the channel.
    pub fn close(mut self, mut receive: Request) {
        let library = self.library;
        // SAFETY: the types are the standard's; the request is active and the channel is not used again.
        unsafe {
            if receive.active {
                call!(library, MPI_Cancel(&raw mut receive.handle => *mut Handle));
                system::wait_until(std::time::Duration::from_secs(1), || !matches!(self.test(&mut receive), Ok(None)));
            }
            call!(library, MPI_Comm_free(&raw mut self.handle => *mut Handle));
        }
    }
}
