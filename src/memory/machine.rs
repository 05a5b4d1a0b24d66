//! The memory of the machine, or of the container if that is less.

use sysinfo::{MemoryRefreshKind, System};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Memory {
    pub total: usize,
    /// With the page cache and swap, which the system would use before it killed a process.
    pub free: usize,
}

impl Memory {
    /// `None` on a system that does not tell.
    pub fn now() -> Option<Self> {
        let mut system = System::new();
        system.refresh_memory_specifics(MemoryRefreshKind::everything());
        let (total, free) = (system.total_memory(), system.available_memory() + system.free_swap());
        let group = (total > 0).then(|| system.cgroup_limits())?.filter(|group| group.total_memory < total);
        let (total, free) = group.map_or((total, free), |group| {
            (group.total_memory, free.min(group.total_memory.saturating_sub(group.rss)))
        });
        Some(Self { total: total as usize, free: free as usize })
    }

    /// What a query must leave free. It is more than one can take between two looks.
    pub fn margin(self) -> usize {
        (self.total / 4).min(512 << 20).max(self.total / 20)
    }

    /// Four fifths, and less on a small machine: operators must spill before the margin is reached.
    pub fn default_limit(self) -> usize {
        (self.total / 5 * 4).min(self.total - 2 * self.margin())
    }
}
