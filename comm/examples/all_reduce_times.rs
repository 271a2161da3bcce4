//! Times a sum of `f32` in place, with this crate or with Open MPI's own `MPI_Allreduce`. `cargo xtask bench comm` runs it.
//!
//! ```text
//! all_reduce_times threads|processes|mpi RANKS BYTES...
//! all_reduce_times PATH/libmpi.so.40 RANKS BYTES...
//! ```
//!
//! For each size, a line gives the bytes, the microseconds of a call in the median batch, and by how many KiB the peak
//! of resident memory exceeds what the process held with its data alone.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};
use std::{env, fs, hint, ptr, thread};

use vulkhlo_comm::{CommunicationBackend, Communicator, Launcher, ReduceOp};

type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

const BATCHES: usize = 9;
const BATCH_TIME: Duration = Duration::from_millis(10);

fn main() -> Result {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [what, ranks, sizes @ ..] = arguments.as_slice() else { return Err("usage: WHAT RANKS BYTES...".into()) };
    let (ranks, sizes) = (ranks.parse()?, sizes.iter().map(|size| size.parse()).collect::<Result<Vec<usize>, _>>()?);
    let ours = |mut comm: Communicator| measure(comm.rank(), &sizes, |data| Ok(comm.all_reduce(data, ReduceOp::Sum)?));
    let launcher = Launcher::new(ranks, env::current_exe()?).args(&arguments).env("TIMED_RANK", "1");
    match (what.parse().ok(), env::var_os("TIMED_RANK").is_some()) {
        (Some(CommunicationBackend::Threads), _) => thread::scope(|scope| {
            let ranks: Vec<_> =
                Communicator::threads(ranks)?.into_iter().map(|comm| scope.spawn(|| ours(comm))).collect();
            ranks.into_iter().try_for_each(|rank| rank.join().map_err(|_| "a rank panicked")?)
        }),
        (Some(CommunicationBackend::Processes), false) => Ok(launcher.run()?),
        (_, false) => Ok(launcher.run_with_mpi()?),
        (Some(backend), true) => ours(Communicator::from_env(backend)?),
        (None, true) => open_mpi(what, &sizes),
    }
}

fn measure(rank: usize, sizes: &[usize], mut sum: impl FnMut(&mut [f32]) -> Result) -> Result {
    for &bytes in sizes {
        let mut data = vec![1.0; bytes / 4];
        hint::black_box(&mut data).fill(0.0);
        sum(&mut [0.0])?;
        let before = memory_kib("VmRSS:");
        let (mut calls, mut times) = (1, Vec::new());
        while times.len() < BATCHES {
            let start = Instant::now();
            (0..calls).try_for_each(|_| sum(&mut data))?;
            let time = start.elapsed();
            // The ranks must agree on when batches are long enough.
            let mut too_short = [f32::from(times.is_empty() && time < BATCH_TIME)];
            sum(&mut too_short)?;
            if too_short[0] > 0.0 { calls *= 2 } else { times.push(time.as_secs_f64() * 1e6 / f64::from(calls)) }
        }
        times.sort_by(f64::total_cmp);
        if rank == 0 {
            println!("{bytes} {:.3} {}", times[BATCHES / 2], memory_kib("VmHWM:").saturating_sub(before));
        }
    }
    Ok(())
}

fn memory_kib(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix(field)?.trim_end_matches("kB").trim().parse().ok()).unwrap_or(0)
}

fn open_mpi(path: &str, sizes: &[usize]) -> Result {
    type Pointer = *mut c_void;
    const IN_PLACE: Pointer = ptr::without_provenance_mut(1);
    // SAFETY: these are the types of Open MPI's functions and handles, and the library stays loaded.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(path)?));
        let handle = |name: &str| library.get::<Pointer>(name.as_bytes()).map(|symbol| *symbol);
        let (world, float, sum) =
            (handle("ompi_mpi_comm_world")?, handle("ompi_mpi_float")?, handle("ompi_mpi_op_sum")?);
        let all_reduce = library
            .get::<unsafe extern "C" fn(Pointer, *mut f32, c_int, Pointer, Pointer, Pointer) -> c_int>(
                b"MPI_Allreduce",
            )?;
        library.get::<unsafe extern "C" fn(Pointer, Pointer) -> c_int>(b"MPI_Init")?(ptr::null_mut(), ptr::null_mut());
        measure(env::var("OMPI_COMM_WORLD_RANK")?.parse()?, sizes, |data| {
            all_reduce(IN_PLACE, data.as_mut_ptr(), data.len().try_into()?, float, sum, world);
            Ok(())
        })?;
        library.get::<unsafe extern "C" fn() -> c_int>(b"MPI_Finalize")?();
    }
    Ok(())
}
