//! The settings of all files as they were read, for controllers to keep and to compare.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::syntax::{self, ConfigError, Line, Pair};
use super::{Loaded, PATH_ROW, build, cluster, refuse_empty};

/// What each controller has for itself.
const LOCAL_KEY: &str = "StateSaveLocation";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    path: String,
    main: Vec<SavedLine>,
    gres: Vec<SavedLine>,
    cgroup: Vec<SavedLine>,
    topology: Vec<SavedLine>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SavedLine {
    file: String,
    number: usize,
    pairs: Vec<(String, String)>,
}

impl Sources {
    /// Like `config::load`, and also returns what it has read.
    pub fn read(path: &Path) -> Result<(Loaded, Self), ConfigError> {
        let neighbour = |name| match path.with_file_name(name) {
            path if path.exists() => syntax::read_file(&path),
            _ => Ok(Vec::new()),
        };
        let (main, gres, cgroup) = (syntax::read_file(path)?, neighbour("gres.conf")?, neighbour("cgroup.conf")?);
        refuse_empty(path, &main)?;
        let mut topology = Vec::new();
        let mut loaded = build(Some(path), &main, &gres, &cgroup, || {
            neighbour("topology.conf").inspect(|lines| topology = save(lines))
        })?;
        let path = path.display().to_string();
        cluster::show(&mut loaded.shown, PATH_ROW, path.clone());
        Ok((loaded, Self { path, main: save(&main), gres: save(&gres), cgroup: save(&cgroup), topology }))
    }

    pub fn load(&self) -> Result<Loaded, ConfigError> {
        let [main, gres, cgroup, topology] = self.files().map(restore);
        let mut loaded = build(Some(Path::new(&self.path)), &main, &gres, &cgroup, || Ok(topology))?;
        cluster::show(&mut loaded.shown, PATH_ROW, self.path.clone());
        Ok(loaded)
    }

    /// Equal for files that differ only in comments, blanks, the case of keys, includes and `StateSaveLocation`.
    pub fn digest(&self) -> u64 {
        let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
        for lines in self.files() {
            for (key, value) in lines.iter().flat_map(|line| &line.pairs) {
                if !key.eq_ignore_ascii_case(LOCAL_KEY) {
                    hash.update(format!("{}={value}\n", key.to_ascii_lowercase()).as_bytes());
                }
            }
            hash.update(&[0]);
        }
        hash.finish().as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
    }

    fn files(&self) -> [&[SavedLine]; 4] {
        [&self.main, &self.gres, &self.cgroup, &self.topology]
    }
}

fn save(lines: &[Line]) -> Vec<SavedLine> {
    let save = |line: &Line| SavedLine {
        file: line.file.display().to_string(),
        number: line.number,
        pairs: line.pairs.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect(),
    };
    lines.iter().map(save).collect()
}

fn restore(lines: &[SavedLine]) -> Vec<Line> {
    let restore = |line: &SavedLine| Line {
        file: Path::new(&line.file).into(),
        number: line.number,
        pairs: line.pairs.iter().cloned().map(|(key, value)| Pair { key, value }).collect(),
    };
    lines.iter().map(restore).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(main: &str, included: &str) -> (Loaded, Sources) {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in [("slurm.conf", main), ("nodes.conf", included), ("gres.conf", "Name=gpu File=/dev/a")] {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        Sources::read(&directory.path().join("slurm.conf")).unwrap()
    }

    #[test]
    fn what_was_read_loads_without_its_files() {
        let (loaded, sources) = read("GresTypes=gpu\ninclude nodes.conf", "NodeName=n[1-2] Gres=gpu:1");
        let again = sources.load().unwrap();
        assert_eq!((again.config, again.shown), (loaded.config, loaded.shown));
    }

    #[test]
    fn only_settings_make_a_difference() {
        let digest = |main, included| read(main, included).1.digest();
        let plain = digest("KillWait=5\nNodeName=n1", "");
        assert_eq!(plain, digest("# ours\nkillwait = 5\nStateSaveLocation=/x\ninclude nodes.conf", "NodeName=n1"));
        assert_ne!(plain, digest("KillWait=5\ninclude nodes.conf", "NodeName=n2"));
    }
}
