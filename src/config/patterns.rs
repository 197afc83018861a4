//! Paths with `*` in them.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The files that a path names, whose last part may have `*` in it, in order.
pub fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().as_bytes();
    let directory = match pattern.parent() {
        Some(directory) if name.contains(&b'*') => directory,
        _ => return vec![pattern.into()],
    };
    let entries = match std::fs::read_dir(directory).and_then(|entries| entries.collect::<io::Result<Vec<_>>>()) {
        Ok(entries) => entries,
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Vec::new(),
        // No program has this name, so the hook fails and is not passed over.
        Err(_) => return vec![pattern.into()],
    };
    let named = entries
        .into_iter()
        .filter(|entry| !entry.file_name().as_bytes().starts_with(b".") && fits(name, entry.file_name().as_bytes()));
    let mut found: Vec<PathBuf> = named.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    found.sort();
    found
}

fn fits(pattern: &[u8], name: &[u8]) -> bool {
    match pattern.split_first() {
        Some((b'*', rest)) => (0..=name.len()).any(|skipped| fits(rest, &name[skipped..])),
        Some((first, rest)) => name.first() == Some(first) && fits(rest, &name[1..]),
        None => name.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_finds_visible_files_in_order() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["20-b.sh", "10-a.sh", ".hidden.sh", "notes"] {
            std::fs::write(directory.path().join(name), "").unwrap();
        }
        assert_eq!(
            matching(&directory.path().join("*.sh")),
            ["10-a.sh", "20-b.sh"].map(|name| directory.path().join(name))
        );
    }

    #[test]
    fn an_unreadable_directory_is_not_taken_for_an_empty_one() {
        let directory = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("loop", directory.path().join("loop")).unwrap();
        let [unreadable, absent] = ["loop/*", "absent/*"].map(|pattern| directory.path().join(pattern));
        assert_eq!(matching(&unreadable), [unreadable.as_path()]);
        assert!(matching(&absent).is_empty());
    }
}
