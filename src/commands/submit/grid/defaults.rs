//! Each dialect's own habits: where a job starts, what its logs are called, and what it is told.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::translation::{Join, Translation};
use crate::commands::host;
use crate::commands::submit::options::{Environment, Mistake, Options, Source, Tool};
use crate::model::Dialect;
use crate::model::text::dialect;

/// A path without its `host:`, and with the variables that may stand in it turned into patterns.
pub fn log_pattern(job: &Translation, path: &str) -> String {
    let path = path.split_once(':').filter(|(host, _)| !host.contains('/')).map_or(path, |(_, path)| path);
    let is_array = job.array.is_some();
    let id = format!("{}.{}", if is_array { "%A[%a]" } else { "%j" }, dialect::pbs_server(&host::name()));
    let task = if is_array { "%a" } else { "undefined" };
    let escaped = |path: PathBuf| path.to_string_lossy().replace('%', "%%");
    let (home, here) = (escaped(home()), escaped(std::env::current_dir().unwrap_or_default()));
    let of_job =
        [("PBS_JOBID", id.as_str()), ("PBS_JOBNAME", "%x"), ("JOB_NAME", "%x"), ("JOB_ID", "%A"), ("HOSTNAME", "%N")];
    let of_task = ["PBS_ARRAYID", "PBS_ARRAY_INDEX", "SGE_TASK_ID", "TASK_ID"].map(|name| (name, task));
    let of_user = [("HOME", home.as_str()), ("PBS_O_HOME", &home), ("PBS_O_WORKDIR", &here), ("USER", "%u")];
    let pattern = path.replace('%', "%%").replace("^array_index^", task);
    let pattern = pattern.strip_prefix("~/").map_or_else(|| pattern.clone(), |rest| format!("{home}/{rest}"));
    of_job.iter().chain(&of_task).chain(&of_user).fold(pattern, |pattern, (name, value)| {
        pattern.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
    })
}

fn home() -> PathBuf {
    let recorded = || Some(nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.dir);
    std::env::var_os("HOME")
        .filter(|home| !home.is_empty())
        .map(PathBuf::from)
        .or_else(recorded)
        .unwrap_or_else(|| "/".into())
}

/// Fills in the dialect's own defaults, and reads the result as `sbatch` would.
pub fn translate(
    mut job: Translation,
    operands: Vec<OsString>,
    environment: Environment,
) -> Result<(Options, Translation), Mistake> {
    let here = std::env::current_dir().map_err(|error| Mistake::error(format_args!("getcwd failed: {error}")))?;
    fill_defaults(&mut job, &operands, &here).map_err(Mistake::error)?;
    let origin = origin_variables(job.dialect, &here, &environment);
    let mut command = operands;
    command.extend(job.arguments.iter().filter(|_| !command.is_empty()).cloned().collect::<Vec<_>>());
    let mut options =
        Options::gather(Tool::Sbatch, Vec::new(), job.settings.clone(), command, environment.without("SBATCH_"))?;
    options.job.spec.needs.max_tasks = job.max_slots;
    options.export = job.export.clone();
    options.export.chosen.splice(..0, origin);
    options.umask = job.umask;
    Ok((options, job))
}

fn fill_defaults(job: &mut Translation, operands: &[OsString], here: &Path) -> Result<(), String> {
    job.source = Source::CommandLine;
    job.settle()?;
    let is_pbs = job.dialect == Dialect::Pbs;
    job.set("dialect", if is_pbs { "pbs" } else { "sge" })?;
    if !job.has("job-name") {
        let file = operands.first().filter(|path| *path != "-").and_then(|path| Path::new(path).file_name());
        job.set("job-name", file.map_or("STDIN".into(), |name| name.to_string_lossy()))?;
    }
    let expanded = |path: &String| log_pattern(job, path).replace("%%", "%");
    let directory: PathBuf =
        job.directory.as_ref().map_or_else(home, |path| here.join(expanded(path))).components().collect();
    job.set("chdir", directory.display())?;
    if job.interactive {
        return Ok(());
    }
    let base = if is_pbs && job.directory.is_none() { here } else { &directory };
    let (output, error) = (log_file(job, base, &job.output, 'o'), log_file(job, base, &job.error, 'e'));
    job.set("open-mode", if is_pbs { "truncate" } else { "append" })?;
    match job.join {
        Join::Neither => job.set("output", output).and(job.set("error", error)),
        Join::Output => job.set("output", output),
        Join::Error => job.set("output", error),
    }
}

/// `NAME.o7`, unless a file is named. `stream` is the letter in that name.
fn log_file(job: &Translation, base: &Path, given: &Option<String>, stream: char) -> String {
    let pattern = given.as_ref().map(|path| log_pattern(job, path)).unwrap_or_default();
    let path = Path::new(&base.to_string_lossy().replace('%', "%%")).join(&pattern);
    let is_directory = pattern.is_empty() || pattern.ends_with('/') || base.join(pattern.replace("%%", "%")).is_dir();
    let task = match (&job.array, job.dashed_logs) {
        (None, _) => "",
        (Some(_), true) => "-%a",
        (Some(_), false) => ".%a",
    };
    match is_directory {
        true => path.join(format!("%x.{stream}%A{task}")).display().to_string(),
        // Torque keeps the tasks of an array out of each other's file.
        false if job.dashed_logs && !pattern.contains("%a") && pattern != "/dev/null" => {
            format!("{}{task}", path.display())
        }
        false => path.display().to_string(),
    }
}

/// What the job is told about where it came from.
fn origin_variables(dialect: Dialect, here: &Path, environment: &Environment) -> Vec<Vec<u8>> {
    let prefix = if dialect == Dialect::Pbs { "PBS_O_" } else { "SGE_O_" };
    let copied = ["HOME", "LOGNAME", "PATH", "SHELL", "LANG", "MAIL", "TZ"]
        .map(|name| (name, environment.get("", name).map(OsString::from)));
    let own = [("WORKDIR", Some(here.into())), ("HOST", Some(host::name().as_str().into()))];
    let entry = |(name, value): (&str, Option<OsString>)| {
        Some([prefix.as_bytes(), name.as_bytes(), b"=", &value?.into_vec()].concat())
    };
    let mut variables: Vec<_> = copied.into_iter().chain(own).filter_map(entry).collect();
    variables.extend((dialect == Dialect::Pbs).then(|| b"PBS_ENVIRONMENT=PBS_BATCH".to_vec()));
    variables
}
