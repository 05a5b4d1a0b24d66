//! Linux often starts a thread on its parent's core, and leaves both there for some milliseconds while another is idle.
//! So the parent yields, and a helper that finds itself on that core moves.

#[cfg(target_os = "linux")]
pub fn current_core() -> Option<usize> {
    // SAFETY: it takes no arguments and changes nothing.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok().filter(|&core| core < libc::CPU_SETSIZE as usize)
}

/// Afterwards the thread may again run wherever it could before. If a call fails, it stays where it is.
#[cfg(target_os = "linux")]
pub fn leave(core: Option<usize>) {
    let Some(core) = core.filter(|_| core == current_core()) else { return };
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: zeros are an empty set, the calls are given its size, and it has a bit for the core.
    unsafe {
        let mut allowed: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(0, size, &mut allowed) == 0 {
            let mut others = allowed;
            libc::CPU_CLR(core, &mut others);
            libc::sched_setaffinity(0, size, &others);
            libc::sched_setaffinity(0, size, &allowed);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn current_core() -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
pub fn leave(_: Option<usize>) {}
