//! How glibc's allocator is to hold a long queue. Other C libraries have no such settings.

/// A block this large is given back to the kernel as soon as it is freed.
const LARGE: i32 = 512 << 10;
const USUAL_PAD: i32 = 128 << 10;

enum Setting {
    Arenas,
    MapFrom,
    TrimFrom,
    Pad,
}

/// By default each thread that has answered a query keeps an arena of its own, with the most that it has ever needed.
pub fn keep_compact() {
    set(Setting::Arenas, 4);
    set(Setting::MapFrom, LARGE);
    set(Setting::TrimFrom, LARGE);
}

/// Runs work that fills much memory from a new thread, whose arena would otherwise grow by a system call for each page.
pub fn growing_quickly<T>(work: impl FnOnce() -> T) -> T {
    set(Setting::Pad, 32 << 20);
    let done = work();
    set(Setting::Pad, USUAL_PAD);
    done
}

#[cfg(target_env = "gnu")]
fn set(setting: Setting, value: i32) {
    let parameter = match setting {
        Setting::Arenas => libc::M_ARENA_MAX,
        Setting::MapFrom => libc::M_MMAP_THRESHOLD,
        Setting::TrimFrom => libc::M_TRIM_THRESHOLD,
        Setting::Pad => libc::M_TOP_PAD,
    };
    // SAFETY: it stores one number under the allocator's lock, and other threads may use either the old or the new.
    unsafe { libc::mallopt(parameter, value) };
}

#[cfg(not(target_env = "gnu"))]
fn set(_: Setting, _: i32) {}
