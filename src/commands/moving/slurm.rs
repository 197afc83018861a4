//! Running Slurm's own commands, and splitting what they print.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use anyhow::{Context, bail};

use crate::protocol::client;

pub struct Slurm {
    /// Ends each field. It is random, so no job's name can hold it.
    pub separator: String,
}

impl Slurm {
    pub fn find() -> anyhow::Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let found = std::env::split_paths(&path).find_map(|directory| directory.join("scontrol").canonicalize().ok());
        let found = found.context("there is no scontrol on PATH; run this where Slurm's commands are installed")?;
        if found.ends_with("rota") || std::env::current_exe().is_ok_and(|own| own == found) {
            bail!("the scontrol on PATH is rota's; put Slurm's commands first");
        }
        Ok(Self { separator: format!("~{:016x}^", client::token()) })
    }

    /// Without the variables by which a user filters or reshapes the output.
    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        let starts = ["SACCT", "SCONTROL_", "SINFO_", "SQUEUE_", "SLURM_CLUSTERS", "SLURM_JSON", "SLURM_YAML"];
        for (name, _) in std::env::vars_os() {
            if starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
                command.env_remove(name);
            }
        }
        command.args(&words[1..]).envs([("SLURM_TIME_FORMAT", "%s"), ("SLURM_BITSTR_LEN", "0"), ("TZ", "UTC")]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn output(&self, words: &[&str]) -> anyhow::Result<Vec<u8>> {
        let mut all = Vec::new();
        self.run(words, |output| Ok(output.read_to_end(&mut all).map(drop)?))?;
        Ok(all)
    }

    pub fn text(&self, words: &[&str]) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&self.output(words)?).into())
    }

    /// Hands over each record of `width` fields as it comes. Fields may hold newlines, so only their count ends one.
    pub fn records(
        &self,
        words: &[&str],
        width: usize,
        mut each: impl FnMut(Vec<Vec<u8>>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.run(words, |output| {
            let (mut record, mut field) = (Vec::new(), Vec::new());
            while output.read_until(b'^', &mut field)? > 0 {
                let Some(value) = field.strip_suffix(self.separator.as_bytes()) else { continue };
                record.push(if record.is_empty() { value.trim_ascii_start() } else { value }.to_vec());
                field.clear();
                if record.len() == width {
                    each(std::mem::take(&mut record))?;
                }
            }
            if !record.is_empty() || !field.trim_ascii().is_empty() {
                bail!("{} has printed a record that lacks fields", words[0]);
            }
            Ok(())
        })
    }

    /// For `squeue -O` and `sinfo -O`: each field at its own length, and then the separator.
    pub fn format(&self, columns: &[&str]) -> String {
        Vec::from_iter(columns.iter().map(|column| format!("{column}:0{}", self.separator))).join(",")
    }

    fn run(&self, words: &[&str], read: impl FnOnce(&mut dyn BufRead) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut child = self.command(words).spawn().with_context(|| format!("cannot run {}", words[0]))?;
        let (output, mut errors) = child.stdout.take().zip(child.stderr.take()).context("no pipe was made")?;
        let (read, said) = std::thread::scope(|scope| {
            let listener = scope.spawn(move || {
                let mut said = Vec::new();
                errors.read_to_end(&mut said).ok();
                said
            });
            // The pipe closes here, so a command that is no longer read ends.
            let read = read(&mut BufReader::with_capacity(1 << 16, output));
            (read, listener.join().unwrap_or_default())
        });
        let (status, said) = (child.wait()?, String::from_utf8_lossy(&said).into_owned());
        read?;
        // Some failures are only printed, and would leave a hole in the export.
        let complaint = said.lines().find(|line| line.contains("error: Invalid") || line.contains("error: slurmdbd"));
        if !status.success() || complaint.is_some() {
            let last = complaint.or(said.lines().next_back()).unwrap_or_default();
            bail!("`{}` has failed ({status}): {last}", words[..words.len().min(3)].join(" "));
        }
        Ok(())
    }
}
