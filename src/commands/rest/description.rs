//! The description of a job. Its fields become `sbatch`'s options or `scontrol update`'s keys, and those are read by
//! the commands' own code.

use super::body::{Fields, INFINITE};
use super::refusal::Refusal;
use crate::commands::inspect::scontrol::job_edit;
use crate::commands::submit::Described;
use crate::commands::submit::options::{Setting, Source};
use crate::model::edits::JobEdit;
use crate::model::text::{excerpt, items, mail};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Integer,
    /// `{"set", "infinite", "number"}`, or the number alone.
    Optional,
    /// Seconds since 1970, as an integer or like `Optional`.
    Moment,
    Flag,
    /// A list of names.
    Hosts,
    Mail,
    /// `gres/gpu:2`, for an option that takes what follows `gpu:`.
    Gpus,
}

use Kind::*;

/// A field, its kind, the option that it is in a submission, and the key that it is in an update. Either may be empty.
#[rustfmt::skip]
pub const FIELDS: &[(&str, Kind, &str, &str)] = &[
    ("account", Text, "account", "Account"),
    ("account_gather_frequency", Text, "acctg-freq", ""),
    ("admin_comment", Text, "", "AdminComment"),
    ("array", Text, "array", ""),
    ("batch_features", Text, "batch", ""),
    ("begin_time", Moment, "begin", "StartTime"),
    ("burst_buffer", Text, "bb", ""),
    ("comment", Text, "comment", "Comment"),
    ("constraints", Text, "constraint", "Features"),
    ("container", Text, "container", ""),
    ("contiguous", Flag, "contiguous", "Contiguous"),
    ("core_specification", Integer, "core-spec", ""),
    ("cpu_frequency", Text, "cpu-freq", ""),
    ("cpus_per_task", Integer, "cpus-per-task", "CPUsPerTask"),
    ("cpus_per_tres", Gpus, "cpus-per-gpu", ""),
    ("current_working_directory", Text, "chdir", "WorkDir"),
    ("deadline", Moment, "deadline", "Deadline"),
    ("dependency", Text, "dependency", "Dependency"),
    ("distribution", Text, "distribution", ""),
    ("end_time", Moment, "", "EndTime"),
    ("excluded_nodes", Hosts, "exclude", "ExcNodeList"),
    ("extra", Text, "extra", "Extra"),
    ("hold", Flag, "hold", ""),
    ("licenses", Text, "licenses", "Licenses"),
    ("mail_type", Mail, "mail-type", "MailType"),
    ("mail_user", Text, "mail-user", "MailUser"),
    ("mcs_label", Text, "mcs-label", ""),
    ("memory_per_cpu", Optional, "mem-per-cpu", "MinMemoryCPU"),
    ("memory_per_node", Optional, "mem", "MinMemoryNode"),
    ("memory_per_tres", Gpus, "mem-per-gpu", ""),
    ("minimum_cpus", Integer, "", "NumCPUs"),
    ("minimum_cpus_per_node", Integer, "mincpus", "MinCPUsNode"),
    ("name", Text, "job-name", "JobName"),
    ("network", Text, "network", ""),
    ("nice", Integer, "nice", "Nice"),
    ("ntasks_per_tres", Integer, "ntasks-per-gpu", ""),
    ("overcommit", Flag, "overcommit", ""),
    ("partition", Text, "partition", "Partition"),
    ("prefer", Text, "prefer", "Prefer"),
    ("priority", Optional, "priority", "Priority"),
    ("qos", Text, "qos", "QOS"),
    ("reboot", Flag, "reboot", ""),
    ("requeue", Flag, "requeue", "Requeue"),
    ("required_nodes", Hosts, "nodelist", "ReqNodeList"),
    ("reservation", Text, "reservation", "ReservationName"),
    ("site_factor", Integer, "", "SiteFactor"),
    ("sockets_per_node", Integer, "sockets-per-node", ""),
    ("standard_error", Text, "error", "StdErr"),
    ("standard_input", Text, "input", "StdIn"),
    ("standard_output", Text, "output", "StdOut"),
    ("tasks", Integer, "ntasks", "NumTasks"),
    ("tasks_per_core", Integer, "ntasks-per-core", ""),
    ("tasks_per_node", Integer, "ntasks-per-node", "TasksPerNode"),
    ("tasks_per_socket", Integer, "ntasks-per-socket", ""),
    ("temporary_disk_per_node", Integer, "tmp", "MinTmpDiskNode"),
    ("threads_per_core", Integer, "threads-per-core", ""),
    ("time_limit", Optional, "time", "TimeLimit"),
    ("time_minimum", Optional, "time-min", "TimeMin"),
    ("tres_bind", Text, "tres-bind", ""),
    ("tres_per_job", Gpus, "gpus", "TresPerJob"),
    ("tres_per_node", Text, "gres", "TresPerNode"),
    ("tres_per_socket", Gpus, "gpus-per-socket", "TresPerSocket"),
    ("tres_per_task", Text, "tres-per-task", "TresPerTask"),
    ("wckey", Text, "wckey", "WCKey"),
];

/// The fields that are read by code of their own, as [`schemas`](super::schemas) writes members.
pub const OTHER_FIELDS: &str = "argv:[text] environment:[text] flags:[text] group_id kill_on_node_fail:flag \
    kill_warning_delay:uint16_no_val_struct kill_warning_flags:[text] kill_warning_signal maximum_nodes:integer \
    minimum_nodes:integer nodes open_mode:[text] required_switches:uint32_no_val_struct script shared:[text] user_id \
    wait_for_switch:integer";

/// A word in a field that is a list, and the option and value that it stands for.
const WORDS: [(&str, &str, &str, &str); 10] = [
    ("flags", "KILL_INVALID_DEPENDENCY", "kill-on-invalid-dep", "yes"),
    ("flags", "NO_KILL_INVALID_DEPENDENCY", "kill-on-invalid-dep", "no"),
    ("flags", "SPREAD_JOB", "spread-job", ""),
    ("flags", "PREFER_MINIMUM_NODE_COUNT", "use-min-nodes", ""),
    ("open_mode", "APPEND", "open-mode", "append"),
    ("open_mode", "TRUNCATE", "open-mode", "truncate"),
    ("shared", "none", "exclusive", ""),
    ("shared", "user", "exclusive", "user"),
    ("shared", "mcs", "exclusive", "mcs"),
    ("shared", "oversubscribe", "oversubscribe", ""),
];

/// The first of `components` has the script, unless that came beside them.
pub fn submission(
    components: &mut [Fields],
    script: Option<String>,
    warnings: &mut Vec<String>,
) -> Result<Described, Refusal> {
    let missing = |field: &str| Refusal::bad_field(format_args!("a job needs {field}"));
    let first = components.first_mut().ok_or_else(|| missing("its description, as `job`"))?;
    let script = first.text("script")?.filter(|text| !text.is_empty()).or(script).ok_or_else(|| missing("a script"))?;
    let variables =
        first.list("environment")?.ok_or_else(|| missing("an environment, such as [\"PATH=/usr/bin:/bin\"]"))?;
    if let Some(odd) = variables.iter().find(|variable| variable.find('=').is_none_or(|at| at == 0)) {
        return Err(Refusal::bad_field(format_args!("`{}` in environment is not NAME=VALUE", excerpt(odd))));
    }
    // The first word is the script's own name.
    let arguments = first.list("argv")?.unwrap_or_default().into_iter().skip(1).collect();
    let mut all = Vec::new();
    for fields in components {
        all.push(options(fields, warnings)?);
        // As in Slurm, those of the first component count.
        ["script", "environment", "argv"].into_iter().for_each(|field| drop(fields.take(field)));
        warnings.extend(fields.warnings());
    }
    if !all[0].iter().any(|setting| setting.option.long == "chdir") {
        return Err(missing("a current_working_directory"));
    }
    Ok(Described { components: all, script, arguments, variables })
}

fn options(fields: &mut Fields, warnings: &mut Vec<String>) -> Result<Vec<Setting>, Refusal> {
    let mut typed: Vec<(&str, String)> = Vec::new();
    for &(field, kind, option, _) in FIELDS.iter().filter(|(_, _, option, _)| !option.is_empty()) {
        if kind == Flag {
            match fields.flag(field)? {
                Some(true) => typed.push((option, String::new())),
                Some(false) if field == "requeue" => typed.push(("no-requeue", String::new())),
                _ => {}
            }
        } else if let Some(value) = value(fields, field, kind)?.filter(|value| !value.is_empty()) {
            typed.push((option, if kind == Gpus { after_gpu(field, &value)? } else { value }));
        }
    }
    for field in ["flags", "open_mode", "shared"] {
        for word in items(&fields.text(field)?.unwrap_or_default()) {
            match WORDS.iter().find(|row| row.0 == field && row.1.eq_ignore_ascii_case(word)) {
                Some(&(_, _, option, value)) => typed.push((option, value.into())),
                None => warnings.push(format!("Ignoring {} in {field}, which has no effect here", excerpt(word))),
            }
        }
    }
    typed.extend(node_count(fields)?.map(|count| ("nodes", count)));
    typed.extend(warning_signal(fields)?.map(|signal| ("signal", signal)));
    if fields.flag("kill_on_node_fail")? == Some(false) {
        typed.push(("no-kill", String::new()));
    }
    if let Some(switches) = fields.count("required_switches")?.filter(|&count| count > 0) {
        let wait = fields.count("wait_for_switch")?.map(|seconds| format!("@0:{seconds}"));
        typed.push(("switches", format!("{switches}{}", wait.unwrap_or_default())));
    }
    if let Some(cpus) = fields.count("minimum_cpus")? {
        raise_to_cpus(&mut typed, cpus);
    }
    Ok(typed.into_iter().map(|(option, value)| Setting::of(option, value, &Source::CommandLine)).collect())
}

/// A field that cannot be changed is refused, so that nobody takes the job for changed.
pub fn edits(fields: &mut Fields, warnings: &mut Vec<String>) -> Result<Vec<JobEdit>, Refusal> {
    let mut pairs = Vec::from_iter(node_count(fields)?.map(|count| ("NumNodes", count)));
    for &(field, kind, _, key) in FIELDS.iter().filter(|(_, _, _, key)| !key.is_empty()) {
        let value = match kind {
            Flag => fields.flag(field)?.map(|flag| u8::from(flag).to_string()),
            _ => value(fields, field, kind)?,
        };
        pairs.extend(value.map(|value| (key, value)));
    }
    let others = OTHER_FIELDS.split_ascii_whitespace().filter_map(|member| member.split(':').next());
    let known: Vec<_> = FIELDS.iter().map(|row| row.0).chain(others).collect();
    if let Some(fixed) = fields.left().iter().find(|field| known.contains(&field.as_str())) {
        return Err(Refusal::bad_field(format_args!("the {fixed} of a job cannot be changed")));
    }
    warnings.extend(fields.warnings());
    let edit = |(key, value): (&str, String)| {
        job_edit(key, &value).map_err(|error| Refusal::bad_field(format_args!("{error:#}")))
    };
    pairs.into_iter().map(edit).collect()
}

fn value(fields: &mut Fields, field: &str, kind: Kind) -> Result<Option<String>, Refusal> {
    let Some(text) = fields.text(field)? else { return Ok(None) };
    Ok(Some(match kind {
        Moment if text == "0" => return Ok(None),
        Moment if text.parse::<u64>().is_ok() => format!("uts{text}"),
        Optional if text == INFINITE && field.starts_with("memory") => "0".into(),
        // To sbatch it would name a file, and this host's files are not the caller's to read.
        Hosts if text.contains('/') => return Err(Refusal::bad_field(format_args!("{field} takes names of nodes"))),
        Mail => {
            let own = |word| mail::JSON_NAMES.iter().find(|(_, name)| *name == word).map_or(word, |pair| pair.0);
            items(&text).map(own).chain(text.is_empty().then_some("NONE")).collect::<Vec<_>>().join(",")
        }
        _ if field == "current_working_directory" && !text.starts_with('/') => {
            return Err(Refusal::bad_field("current_working_directory must start with /"));
        }
        _ if field.contains("tres") && field != "tres_bind" => text.replace('=', ":"),
        _ => text,
    }))
}

fn after_gpu(field: &str, value: &str) -> Result<String, Refusal> {
    let count = |item: &str| match item.trim_start_matches("gres/").trim_start_matches("gres:") {
        "gpu" => Some("1".to_owned()),
        item => item.strip_prefix("gpu:").map(String::from),
    };
    let counts: Option<Vec<_>> = items(value).map(count).collect();
    counts
        .map(|all| all.join(","))
        .ok_or_else(|| Refusal::bad_field(format_args!("{field} takes only GPUs, as in gres/gpu:2")))
}

fn node_count(fields: &mut Fields) -> Result<Option<String>, Refusal> {
    let [least, most] = ["minimum_nodes", "maximum_nodes"].map(|field| fields.count(field));
    let range = match (least?.filter(|&count| count > 0), most?.filter(|&count| count > 0)) {
        (None, None) => None,
        (Some(least), None) => Some(least.to_string()),
        (least, Some(most)) => Some(format!("{}-{most}", least.unwrap_or(1))),
    };
    // Older clients give the range as a list of two.
    Ok(fields.text("nodes")?.filter(|text| !text.is_empty()).map(|text| text.replace(',', "-")).or(range))
}

fn warning_signal(fields: &mut Fields) -> Result<Option<String>, Refusal> {
    let Some(signal) = fields.text("kill_warning_signal")?.filter(|signal| !signal.is_empty()) else { return Ok(None) };
    let to_script = fields.text("kill_warning_flags")?.is_some_and(|flags| flags.contains("BATCH_JOB"));
    let delay = fields.count("kill_warning_delay")?.map(|seconds| format!("@{seconds}"));
    Ok(Some(format!("{}{signal}{}", if to_script { "B:" } else { "" }, delay.unwrap_or_default())))
}

/// sbatch has no option for the CPUs of a whole job: it takes more tasks, or where their number is given, larger ones.
fn raise_to_cpus(typed: &mut Vec<(&str, String)>, cpus: u32) {
    let given =
        |long| typed.iter().find(|(option, _)| *option == long).and_then(|(_, value)| value.parse::<u32>().ok());
    let each = given("cpus-per-task").unwrap_or(1).max(1);
    let by_nodes = given("ntasks-per-node").map(|tasks| tasks.saturating_mul(given("nodes").unwrap_or(1)));
    match given("ntasks").or(by_nodes).filter(|&tasks| tasks > 0) {
        None if cpus > each => typed.push(("ntasks", cpus.div_ceil(each).to_string())),
        Some(tasks) if cpus > tasks.saturating_mul(each) => {
            typed.push(("cpus-per-task", cpus.div_ceil(tasks).to_string()))
        }
        _ => {}
    }
}
