//! A worker's process: it answers the controller's calls with the script as it is now, or as it last compiled.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{alarm, dup2_stdin};
use tracing::{info, warn};

use super::interpreter::{Interpreter, first_line};
use super::{Ask, Question, Site, TIME_LIMIT, Verdict};
use crate::protocol::{frame, log_level};

/// Standard input is the connection. Returns when the controller has gone.
pub fn serve() -> io::Result<()> {
    // What the script runs must not read the next call.
    let mut stream = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    dup2_stdin(File::open("/dev/null")?)?;
    let mut script = Script::default();
    while let Ok(body) = frame::read_body(&mut stream) {
        // The controller ends a call that is late. This is for when the controller is gone too.
        alarm::set(2 * TIME_LIMIT.as_secs() as u32);
        let Ask { site, question } = frame::unpack(&body)?;
        if let Some(site) = site {
            log_level::set(site.log_level);
            script.site = site;
        }
        frame::write(stream.get_mut(), &script.judge(question))?;
        alarm::cancel();
    }
    Ok(())
}

/// Tells one state of a file from the next.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
pub struct Script {
    pub site: Site,
    /// Of the file when it was last read. `None` before that.
    read: Option<Stamp>,
    in_force: Option<Interpreter>,
}

impl Script {
    pub fn judge(&mut self, question: Question) -> Verdict {
        self.refresh();
        match &self.in_force {
            Some(interpreter) => interpreter.judge(question, &self.site),
            None => Verdict { description: question.description, refusal: None, messages: Vec::new() },
        }
    }

    fn refresh(&mut self) {
        let [path, copy] = [&self.site.script, &self.site.last_good].map(|path| Path::new(OsStr::from_bytes(path)));
        let stamp = path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
        if self.read.replace(stamp) == Some(stamp) {
            return;
        }
        let load = |path: &Path| -> Result<_, String> {
            let source = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            Ok((Interpreter::load(&source, &self.site).map_err(|error| first_line(&error))?, source))
        };
        match load(path) {
            Ok((interpreter, source)) => {
                self.in_force = Some(interpreter);
                if !std::fs::read(copy).is_ok_and(|kept| kept == source) {
                    info!("{} has been loaded", path.display());
                    keep(copy, &source).unwrap_or_else(|error| warn!("cannot write {}: {error}", copy.display()));
                }
            }
            Err(cause) => {
                self.in_force = self.in_force.take().or_else(|| Some(load(copy).ok()?.0));
                let so = if self.in_force.is_some() {
                    "the last good script stays in force"
                } else {
                    "jobs are not checked"
                };
                warn!("{}; {so}", cause.escape_debug());
            }
        }
    }
}

fn keep(copy: &Path, source: &[u8]) -> io::Result<()> {
    let draft = copy.with_added_extension(std::process::id().to_string());
    std::fs::write(&draft, source)?;
    std::fs::rename(draft, copy)
}
