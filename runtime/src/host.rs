//! What each operating system says of the processor's cores.

/// The bytes of the data caches of the first two levels that one of the fastest cores has to itself.
pub(crate) fn cache_bytes() -> [Option<usize>; 2] {
    system::cache_bytes().map(|bytes| bytes.filter(|&bytes| bytes > 0))
}

/// How many cores are of the fastest kind, where the system would run threads on much slower ones too.
pub(crate) fn performance_cores() -> Option<usize> {
    cfg_select! {
        target_os = "macos" => system::number(c"hw.perflevel0.logicalcpu").filter(|&cores| cores > 0),
        _ => None,
    }
}

cfg_select! {
    all(target_os = "linux", target_env = "gnu", target_arch = "x86_64") => {
        mod system {
            pub fn cache_bytes() -> [Option<usize>; 2] {
                [libc::_SC_LEVEL1_DCACHE_SIZE, libc::_SC_LEVEL2_CACHE_SIZE].map(|name| {
                    // SAFETY: `sysconf` has no preconditions.
                    usize::try_from(unsafe { libc::sysconf(name) }).ok()
                })
            }
        }
    }
    // On Arm the C library does not know the sizes.
    target_os = "linux" => {
        mod system {
            pub fn cache_bytes() -> [Option<usize>; 2] {
                super::listed_cache_bytes("/sys/devices/system/cpu/cpu0/cache".as_ref())
            }
        }
    }
    target_os = "macos" => {
        mod system {
            use std::ffi::CStr;

            pub fn cache_bytes() -> [Option<usize>; 2] {
                let first = number(c"hw.perflevel0.l1dcachesize").or_else(|| number(c"hw.l1dcachesize"));
                let second = number(c"hw.perflevel0.l2cachesize").or_else(|| number(c"hw.l2cachesize"));
                // On Apple silicon a cluster of cores shares the second level.
                let sharers = number(c"hw.perflevel0.cpusperl2").unwrap_or(1);
                [first, second.and_then(|bytes| bytes.checked_div(sharers))]
            }

            /// The setting has 4 or 8 bytes.
            pub fn number(name: &CStr) -> Option<usize> {
                let (mut value, mut length) = (0usize, size_of::<usize>());
                // SAFETY: `value` has `length` bytes, and nothing is set.
                let status = unsafe {
                    libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &mut length, std::ptr::null_mut(), 0)
                };
                (status == 0).then_some(value)
            }
        }
    }
    windows => {
        mod system {
            use windows_sys::Win32::System::SystemInformation::{
                CacheInstruction, GetLogicalProcessorInformation, RelationCache,
                SYSTEM_LOGICAL_PROCESSOR_INFORMATION as Entry,
            };

            pub fn cache_bytes() -> [Option<usize>; 2] {
                // It lists a group of at most 64 processors, each with a few caches.
                let mut entries = vec![Entry::default(); 1024];
                let mut length = size_of_val(&entries[..]) as u32;
                // SAFETY: the entries have `length` bytes.
                if unsafe { GetLogicalProcessorInformation(entries.as_mut_ptr(), &mut length) } == 0 {
                    return [None; 2];
                }
                entries.truncate(length as usize / size_of::<Entry>());
                entries.retain(|entry| entry.Relationship == RelationCache);
                // SAFETY: that relationship says which field of the union is set.
                let caches = entries.iter().map(|entry| unsafe { entry.Anonymous.Cache });
                [1, 2].map(|level| {
                    let found = caches.clone().find(|cache| cache.Level == level && cache.Type != CacheInstruction);
                    found.map(|cache| cache.Size as usize)
                })
            }
        }
    }
    _ => {
        mod system {
            pub fn cache_bytes() -> [Option<usize>; 2] {
                [None; 2]
            }
        }
    }
}

/// Reads a folder in which Linux lists the caches of a core, as `index0`, `index1` and so on.
#[cfg(any(test, all(target_os = "linux", not(all(target_env = "gnu", target_arch = "x86_64")))))]
fn listed_cache_bytes(folder: &std::path::Path) -> [Option<usize>; 2] {
    let read = |index: usize, name: &str| {
        let text = std::fs::read_to_string(folder.join(format!("index{index}/{name}"))).ok()?;
        Some(text.trim().to_owned())
    };
    ["1", "2"].map(|level| {
        let holds_data = |&index: &usize| {
            read(index, "level").is_some_and(|own| own == level)
                && read(index, "type").is_some_and(|kind| kind != "Instruction")
        };
        let size = read((0..4).find(holds_data)?, "size")?;
        size.strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_list_of_caches_gives_those_for_data() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(listed_cache_bytes(folder.path()), [None; 2]);
        let caches =
            [("1", "Instruction", "128K"), ("1", "Data", "64K"), ("2", "Unified", "1024K")];
        for (index, (level, kind, size)) in caches.into_iter().enumerate() {
            let own = folder.path().join(format!("index{index}"));
            fs::create_dir(&own).unwrap();
            for (name, text) in [("level", level), ("type", kind), ("size", size)] {
                fs::write(own.join(name), format!("{text}\n")).unwrap();
            }
        }
        assert_eq!(listed_cache_bytes(folder.path()), [Some(64 << 10), Some(1 << 20)]);
    }
}
