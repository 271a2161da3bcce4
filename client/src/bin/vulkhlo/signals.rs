//! Has signals end the process in a way that leaves no temporary file behind.

use vulkhlo_core::atomic_file::discard_unfinished_and_exit;

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

fn set_handler() {
    // Without the handler, Ctrl-C still ends the process.
    let _ = ctrlc::set_handler(|| {
        crate::note("error: interrupted");
        discard_unfinished_and_exit(INTERRUPTED)
    });
}

#[cfg(not(unix))]
pub fn handle() {
    set_handler();
}

/// A signal that the parent ignores stays ignored, as `nohup` and a shell's `&` expect.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn handle() {
    // SAFETY: this only reads the signal's action, into a struct for which zeros are valid.
    let is_ignored = |&signal: &i32| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    };
    let ignored: Vec<i32> = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().filter(is_ignored).collect();
    set_handler();
    // Without SIGXFSZ, a write past the limit on file sizes fails as others do.
    for signal in ignored.into_iter().chain([libc::SIGXFSZ]) {
        // SAFETY: ignoring a signal runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}
