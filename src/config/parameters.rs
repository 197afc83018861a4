//! Keys whose value is a list of words, each with a meaning of its own.

use super::cluster::Draft;
use super::losses;
use super::settings::{
    AllocationUnit, BackfillOrder, IdleGpuPolicy, McsSelection, McsSource, SchedulingSettings, SubmitPlugin,
};
use super::table::{Support, put};
use super::values::{self, choice, count, tres_name};
use crate::model::text::{TextError, duration, items, split_number};
use crate::model::{Name, Seconds, TimeLimit};

type Outcome = Result<(), String>;

/// What a misspelt word may have been meant for, with blanks between. Each key is asked which of them it takes.
const SPELLINGS: &str = "max_reservation default_duration duration_offset bf_min_age_reserve max_switch_wait \
    backfill_order monitor kill_invalid_depend qsub gpu_idle_warn gpu_idle_end purge_after replicate http \
    idle_on_node_suspend reboot_from_controller cloud_reg_addrs auth/jwt jwt jwt_key jwks userclaimfield \
    max_token_lifespan disable_token_creation use_interactive_step config_overrides allow_gpu_strays idle_user_weight \
    NO_NORMAL_ALL NO_NORMAL_ASSOC NO_NORMAL_PART NO_NORMAL_QOS NO_NORMAL_TRES ACCRUE_ALWAYS DEPTH_OBLIVIOUS MAX_TRES \
    NO_FAIR_TREE SMALL_RELATIVE_TO_TIME KeepPartInfo KeepPartState CR_ONE_TASK_PER_CORE CR_LLN CR_CPU CR_Core \
    CR_Socket CR_Memory CR_CPU_Memory CR_Core_Memory CR_Socket_Memory task/affinity task/cgroup task/none affinity \
    cgroup OverMemoryKill task send_user_signal job_script job_env job_comment job_extra enforced ondemand noselect \
    ondemandselect select enable explicit_scancel Contain X11 Alloc";

/// The nearest candidate that `counts` and is one slip of the hand from `word`, or two if it is long.
fn near_miss<'a>(
    word: &str,
    candidates: impl Iterator<Item = &'a str>,
    counts: impl Fn(&str) -> bool,
) -> Option<&'a str> {
    let word = word.to_ascii_lowercase();
    let scored = candidates
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= 2)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_ascii_lowercase()), candidate));
    let near = scored.filter(|(distance, candidate)| *distance <= if candidate.len() < 8 { 1 } else { 2 });
    near.filter(|(_, candidate)| counts(candidate)).min().map(|(_, candidate)| candidate)
}

/// Hands `apply` each word in lower case with what follows its `=`, and remarks on those that it does not take.
fn each_word(draft: &mut Draft, text: &str, apply: impl Fn(&mut Draft, &str, &str) -> Option<Outcome>) -> Outcome {
    let mut unused = Vec::new();
    for item in items(text) {
        let (word, value) = item.split_once('=').unwrap_or((item, ""));
        match apply(draft, &word.to_ascii_lowercase(), value) {
            Some(outcome) => outcome.map_err(|problem| format!("{word}: {problem}"))?,
            None => match losses::of_word(word) {
                Some(loss) => draft.remarks.push((Support::Missing, format!("{word} is not supported: {loss}"))),
                None => {
                    let is_taken =
                        |known: &str| apply(&mut Draft::default(), &known.to_ascii_lowercase(), value).is_some();
                    let stem = word.split(':').next().unwrap_or(word);
                    match near_miss(stem, SPELLINGS.split(' '), is_taken) {
                        Some(meant) => draft.slips.push(format!("{stem} has no effect; did you mean {meant}?")),
                        None => unused.push(word),
                    }
                }
            },
        }
    }
    draft.remarks.extend(
        (!unused.is_empty()).then(|| (Support::Unneeded, format!("no effect comes from {}", unused.join(", ")))),
    );
    Ok(())
}

fn on(flag: &mut bool) -> Outcome {
    *flag = true;
    Ok(())
}

/// A bare number is seconds here, as in Grid Engine, where these settings come from.
fn span(text: &str) -> Result<Seconds, TextError> {
    values::seconds(text).or_else(|_| duration::parse_seconds(text))
}

fn assumed_duration(text: &str) -> Result<TimeLimit, TextError> {
    if duration::is_unlimited(text) || text.eq_ignore_ascii_case("infinity") {
        return Ok(TimeLimit::Unlimited);
    }
    Ok(Some(span(text)?).filter(|&seconds| seconds > 0).map_or(TimeLimit::Unlimited, TimeLimit::of))
}

pub fn scheduler_defaults(scheduling: &mut SchedulingSettings) {
    scheduling.max_reservation = 50;
    scheduling.max_switch_wait = 300;
    scheduling.default_duration = TimeLimit::of(duration::DAY);
    scheduling.duration_offset = duration::MINUTE;
}

pub fn scheduler(draft: &mut Draft, text: &str) -> Outcome {
    let orders = [
        ("priority", BackfillOrder::Priority),
        ("shortest", BackfillOrder::Shortest),
        ("responsive", BackfillOrder::Responsive),
    ];
    each_word(draft, text, |draft, word, value| {
        let scheduling = &mut draft.config.scheduling;
        Some(match word {
            "max_reservation" => put(&mut scheduling.max_reservation, count(value)),
            "default_duration" => put(&mut scheduling.default_duration, assumed_duration(value)),
            "duration_offset" => put(&mut scheduling.duration_offset, span(value)),
            "bf_min_age_reserve" => put(&mut scheduling.min_age_to_reserve, values::seconds(value)),
            "max_switch_wait" => put(&mut scheduling.max_switch_wait, values::seconds(value)),
            "backfill_order" => put(&mut scheduling.backfill_order, choice(value, &orders)),
            "monitor" => on(&mut scheduling.monitor),
            "kill_invalid_depend" => on(&mut draft.config.jobs.kill_invalid_dependency),
            // Only checked here: `qsub` reads it from the rows of `scontrol show config`.
            "qsub" => choice(value, &super::QSUB_DIALECTS).map(drop).map_err(String::from),
            _ => return idle_gpus(&mut draft.config.jobs.idle_gpus, word, value),
        })
    })
}

/// `gpu_idle_warn[:PARTITION]=TIME`, and the same with `gpu_idle_end`. A bare number is minutes, as in a time limit.
fn idle_gpus(policy: &mut IdleGpuPolicy, word: &str, value: &str) -> Option<Outcome> {
    let (word, partition) = word.split_once(':').map_or((word, None), |(word, name)| (word, Some(Name::from(name))));
    let settings = match word {
        "gpu_idle_warn" => &mut policy.warn,
        "gpu_idle_end" => &mut policy.end,
        _ => return None,
    };
    let is_off = duration::is_unlimited(value) || ["off", "never"].iter().any(|off| value.eq_ignore_ascii_case(off));
    let time = if is_off { Ok(0) } else { duration::parse_seconds(value) };
    Some(time.map(|time| settings.push((partition, Some(time).filter(|&time| time > 0)))).map_err(String::from))
}

pub fn controller(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, value| {
        let controller = &mut draft.config.controller;
        Some(match word {
            "purge_after" => purge_after(draft, value),
            "replicate" => on(&mut controller.replicates),
            "http" => put(&mut controller.http, listening_address(value)),
            "idle_on_node_suspend" => on(&mut draft.config.power.forgives_on_suspend),
            "reboot_from_controller" => on(&mut draft.config.power.reboots_from_controller),
            "cloud_reg_addrs" => on(&mut draft.config.power.learns_cloud_addresses),
            _ => return None,
        })
    })
}

fn purge_after(draft: &mut Draft, text: &str) -> Outcome {
    let age = duration::parse_limit(text)?.seconds();
    draft.config.controller.purge_after = age;
    let starts_with_minutes = !text.contains('-') && text.matches(':').count() < 2;
    if let Some(age) = age.filter(|_| starts_with_minutes) {
        let (number, kept) = (split_number(text).0, duration::long(age));
        draft.slips.push(format!(
            "purge_after={text} counts minutes, so a job is removed from history {kept} after its end; \
             write DAYS-HOURS, as in {number}-0 for {number} days"
        ));
    }
    Ok(())
}

pub fn other_authentication(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| {
        matches!(word, "auth/jwt" | "jwt").then(|| on(&mut draft.config.controller.tokens.enabled))
    })
}

pub fn tokens(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, value| {
        let tokens = &mut draft.config.controller.tokens;
        Some(match word {
            "jwt_key" => put(&mut tokens.key, values::optional::<std::path::PathBuf>(value)),
            "jwks" => put(&mut tokens.provider_keys, values::optional::<std::path::PathBuf>(value)),
            "userclaimfield" => put(&mut tokens.user_claim, values::optional::<Name>(value)),
            "max_token_lifespan" => put(&mut tokens.max_lifespan, values::seconds(value)),
            "disable_token_creation" => on(&mut tokens.only_superuser_creates),
            _ => return None,
        })
    })
}

fn listening_address(text: &str) -> Result<String, TextError> {
    let is_sound = text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    is_sound.then(|| text.into()).ok_or_else(|| TextError::new(text, "an address", "write it as in 127.0.0.1:8080"))
}

pub fn launch(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| {
        (word == "use_interactive_step").then(|| on(&mut draft.config.jobs.uses_interactive_step))
    })
}

/// A plugin that rota lacks must not keep the cluster from starting.
pub fn topology(draft: &mut Draft, text: &str) -> Outcome {
    let known = values::plugin(text, &[("tree", true), ("default", false), ("none", false), ("flat", false)]);
    let remark = format!("{text} is not supported, so switches play no part; use topology/tree");
    draft.remarks.extend(known.is_err().then_some((Support::Missing, remark)));
    draft.has_switches = known.unwrap_or(false);
    Ok(())
}

pub fn agent(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| match word {
        "config_overrides" => Some(on(&mut draft.config.agent.config_overrides)),
        "allow_gpu_strays" => Some(on(&mut draft.config.agent.allows_gpu_strays)),
        _ => None,
    })
}

pub fn priority(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, value| {
        (word == "idle_user_weight").then(|| put(&mut draft.config.priority.weight_idle_user, count(value)))
    })
}

pub fn priority_flags(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| {
        let acts = match word.strip_prefix("no_normal_") {
            Some(factor) => ["all", "assoc", "part", "qos", "tres"].contains(&factor),
            None => ["accrue_always", "depth_oblivious", "max_tres", "no_fair_tree", "small_relative_to_time"]
                .contains(&word),
        };
        draft.config.priority.flags.extend(acts.then(|| word.to_ascii_uppercase().into()));
        acts.then_some(Ok(()))
    })
}

pub fn dependency(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| {
        (word == "kill_invalid_depend").then(|| on(&mut draft.config.jobs.kill_invalid_dependency))
    })
}

pub fn reconfigure(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| {
        matches!(word, "keeppartinfo" | "keeppartstate").then(|| on(&mut draft.config.controller.keep_partition_edits))
    })
}

pub fn select(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| {
        let unit = match word.trim_end_matches("_memory") {
            "cr_one_task_per_core" => return Some(on(&mut draft.config.scheduling.one_task_per_core)),
            "cr_lln" => return Some(on(&mut draft.config.scheduling.least_loaded)),
            "cr_cpu" | "cr" => AllocationUnit::Cpu,
            "cr_core" => AllocationUnit::Core,
            "cr_socket" => AllocationUnit::Socket,
            _ => return None,
        };
        draft.consumables = Some((unit, word.ends_with("_memory")));
        Some(Ok(()))
    })
}

pub fn task_plugins(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| match word.trim_start_matches("task/") {
        "affinity" => Some(on(&mut draft.config.agent.bind_tasks)),
        "cgroup" => Some(on(&mut draft.confines_by_cgroup)),
        "none" => Some(Ok(())),
        _ => None,
    })
}

pub fn gathering(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| (word == "overmemorykill").then(|| on(&mut draft.kills_over_memory)))
}

/// A bare number is that for tasks.
pub fn sample_intervals(draft: &mut Draft, text: &str) -> Outcome {
    draft.sample_interval = 30;
    each_word(draft, text, |draft, word, value| {
        draft.sample_interval = (if word == "task" { value } else { word }).parse::<u16>().ok()?.into();
        Some(Ok(()))
    })
}

pub fn preemption(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| {
        (word == "send_user_signal").then(|| on(&mut draft.config.scheduling.send_user_signal))
    })
}

pub fn enforcement(draft: &mut Draft, text: &str) -> Outcome {
    let known = ["none", "0", "associations", "1", "limits", "2", "qos", "safe", "all", "wckeys", "nojobs", "nosteps"];
    items(text).try_for_each(|word| choice(word, &known.map(|word| (word, ()))))?;
    each_word(draft, text, |draft, word, _| {
        let accounting = &mut draft.config.accounting;
        accounting.enforce_associations |= !matches!(word, "none" | "0" | "nojobs" | "nosteps");
        accounting.enforce_limits |= matches!(word, "limits" | "2" | "safe" | "all");
        accounting.enforce_qos |= matches!(word, "qos" | "all");
        accounting.enforce_safe |= matches!(word, "safe" | "all");
        accounting.enforce_wckeys |= matches!(word, "wckeys" | "all");
        (!matches!(word, "nojobs" | "nosteps")).then_some(Ok(()))
    })
}

pub fn stored(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| match word {
        "job_script" => Some(on(&mut draft.config.accounting.keep_scripts)),
        "job_env" => Some(on(&mut draft.config.accounting.keep_environments)),
        "job_comment" | "job_extra" => Some(Ok(())),
        _ => None,
    })
}

pub fn mcs_plugin(draft: &mut Draft, text: &str) -> Outcome {
    use McsSource::*;
    let sources = [
        ("none", None),
        ("user", Some(User)),
        ("account", Some(Account)),
        ("group", Some(Group)),
        ("label", Some(Label)),
    ];
    put(&mut draft.config.mcs.source, values::plugin(text, &sources))
}

/// `WORD,...[:GROUP|...]`.
pub fn mcs(draft: &mut Draft, text: &str) -> Outcome {
    let (words, groups) = text.split_once(':').unwrap_or((text, ""));
    draft.config.mcs.groups = groups.split('|').filter(|group| !group.is_empty()).map(Name::from).collect();
    each_word(draft, words, |draft, word, _| {
        let mcs = &mut draft.config.mcs;
        match word {
            "enforced" | "ondemand" => mcs.enforced = word == "enforced",
            "noselect" => mcs.selection = McsSelection::Never,
            "ondemandselect" => mcs.selection = McsSelection::OnDemand,
            "select" => mcs.selection = McsSelection::Always,
            _ => return None,
        }
        Some(Ok(()))
    })
}

/// A misspelt word is refused, since it would leave public what was meant to be private.
pub fn private_data(draft: &mut Draft, text: &str) -> Outcome {
    let private = &mut draft.config.accounting.private;
    for word in items(text) {
        match word.to_ascii_lowercase().trim_end_matches('s') {
            "account" => private.accounts = true,
            "job" => private.jobs = true,
            "node" => private.nodes = true,
            "partition" => private.partitions = true,
            "reservation" => private.reservations = true,
            "usage" => private.usage = true,
            "user" => private.users = true,
            "event" => private.events = true,
            "none" | "cloud" => {}
            _ => {
                let fix = "choose from accounts, events, jobs, nodes, partitions, reservations, usage, users";
                return Err(TextError::new(word, "known", fix).into());
            }
        }
    }
    Ok(())
}

pub fn tracked(draft: &mut Draft, text: &str) -> Outcome {
    let tracked = &mut draft.config.accounting.tracked;
    for name in ["cpu", "mem", "node", "billing"].into_iter().chain(items(text)).map(tres_name) {
        let is_counted = tracked.len() < 4 || name.starts_with("gres/") || name.starts_with("license/");
        if is_counted && !tracked.contains(&name) {
            tracked.push(name);
        }
    }
    Ok(())
}

/// `NAME` or `NAME(ADDRESS)`.
pub fn controller_hosts(draft: &mut Draft, text: &str) -> Outcome {
    for item in items(text) {
        let (name, address) = item.strip_suffix(')').and_then(|item| item.split_once('(')).unwrap_or((item, item));
        if [name, address].iter().any(|part| part.is_empty() || part.contains(['(', ')'])) {
            return Err(TextError::new(item, "a host", "write NAME or NAME(ADDRESS)").into());
        }
        draft.config.controller.hosts.push((Name::from(name), Name::from(address)));
    }
    Ok(())
}

pub fn submit_plugins(draft: &mut Draft, text: &str) -> Outcome {
    use SubmitPlugin::*;
    let known = [("lua", Lua), ("require_timelimit", RequireTimeLimit), ("all_partitions", AllPartitions)];
    for word in items(text).filter(|word| !word.ends_with("none")) {
        match values::plugin(word, &known) {
            Ok(plugin) => draft.config.jobs.submit_plugins.push(plugin),
            Err(_) => {
                let fix =
                    near_miss(word.rsplit('/').next().unwrap_or(word), known.iter().map(|(name, _)| *name), |_| true)
                        .map_or("put them in job_submit.lua".into(), |meant| format!("did you mean {meant}?"));
                let remark = format!("{word} is not supported, so its rules do not hold; {fix}");
                draft.remarks.push((Support::Missing, remark));
            }
        }
    }
    Ok(())
}

pub fn cron(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| match word {
        "enable" => Some(on(&mut draft.config.jobs.allows_cron)),
        "explicit_scancel" => Some(on(&mut draft.config.jobs.spares_cron_jobs)),
        _ => None,
    })
}

pub fn prolog_flags(draft: &mut Draft, text: &str) -> Outcome {
    each_word(draft, text, |draft, word, _| match word {
        "contain" | "x11" => Some(on(&mut draft.config.jobs.has_extern_step)),
        "alloc" => Some(Ok(())),
        _ => None,
    })
}

/// For a key of which rota acts on no word, though some ask for what it lacks.
pub fn only_losses(draft: &mut Draft, text: &str) -> Outcome {
    let words = items(text).map(|item| item.split('=').next().unwrap_or(item));
    let losses = words.filter_map(|word| Some(format!("{word} is not supported: {}", losses::of_word(word)?)));
    draft.remarks.extend(losses.map(|remark| (Support::Missing, remark)));
    Ok(())
}
