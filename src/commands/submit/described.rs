//! A batch job that a program has described whole. Nothing of it comes from this process or from its script's lines.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::options::{Environment, Mistake, Options, Part, Setting, Tool};
use super::script::Script;
use crate::model::{Bytes, Context};
use crate::protocol::client;
use crate::protocol::requests::Submit;

const UMASK: u32 = 0o022;

pub struct Described {
    /// The options of each component.
    pub components: Vec<Vec<Setting>>,
    pub script: String,
    pub arguments: Vec<String>,
    /// `NAME=value` each.
    pub variables: Vec<String>,
}

impl Described {
    /// The request, and what `sbatch` would have warned of.
    pub fn request(self) -> Result<(Submit, Vec<String>), Mistake> {
        let script = Script { name: "script".into(), text: self.script.into_bytes() };
        if !script.has_interpreter() {
            return Err(
                Mistake::error("This does not look like a batch script").hint("make #!/bin/bash its first line")
            );
        }
        let parts = self.components.into_iter().map(|typed| Part { typed, ..Part::default() }).collect();
        let mut options = Options::gather_all(Tool::Sbatch, parts, Environment::default())?;
        options.record_line("slurmrestd", &[]);
        let job = options.new_job();
        options.umask = Some(UMASK);
        options.announce("SLURM_SUBMIT_DIR", OsStr::from_bytes(&job.spec.files.work_dir));

        let own = options.context();
        let name = |variable: &[u8]| variable.split(|&byte| byte == b'=').next().map(<[u8]>::to_vec);
        let announced: Vec<_> = own.variables.iter().map(|variable| name(variable)).collect();
        let given = self.variables.iter().filter(|variable| !announced.contains(&name(variable.as_bytes())));
        let context = Context {
            arguments: self.arguments.iter().map(|word| Bytes::from(word.as_str())).collect(),
            variables: given.map(|variable| Bytes::from(variable.as_str())).chain(own.variables).collect(),
            login_environment: self.variables.iter().any(|variable| variable == "SLURM_GET_USER_ENV=1"),
            limits: Vec::new(),
            ..own
        };
        let mut remarks = [options.warnings, options.hints].concat();
        if script.has_directive("#SBATCH") {
            remarks.push("as in Slurm, the script's #SBATCH lines are not read: give them as fields of the job".into());
        }
        Ok((Submit { token: client::token(), job, batch: Some((script.text.into(), context)) }, remarks))
    }
}
