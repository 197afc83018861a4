//! Which records `sacct` shows.

use std::ops::RangeInclusive;

use anyhow::bail;
use clap::ArgMatches;

use super::record;
use crate::commands::inspect::options::{self, refusal};
use crate::commands::{cli, host};
use crate::model::edits::JobFilter;
use crate::model::text::{duration, hostlist, job_ref, moment, nodes};
use crate::model::{Job, JobRef, JobState, Name, StepId, TimeLimit, Timestamp};
use crate::protocol::requests::ListHistory;
use crate::protocol::views::HistoryView;

pub struct Selection {
    pub filter: JobFilter,
    pub named: Vec<(JobRef, Option<StepId>)>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    all_attempts: bool,
    /// Filters that are seldom used, and so are left to the command.
    clusters: Vec<Name>,
    constraints: Vec<Name>,
    reasons: Vec<Name>,
    flags: Vec<Name>,
    nodes: Option<RangeInclusive<u64>>,
    cpus: Option<RangeInclusive<u64>>,
    time_limits: Option<RangeInclusive<TimeLimit>>,
}

impl Selection {
    pub fn new(matches: &ArgMatches, now: Timestamp) -> anyhow::Result<Self> {
        let ids = joined(matches, "jobs");
        let named = match ids.as_str() {
            "" => Vec::new(),
            ids => {
                job_ref::parse_list(ids).map_err(|error| refusal(format!("Bad job/step specified: {ids}"), error))?
            }
        };
        let filter = filter(matches, named.iter().map(|(job, _)| job.clone()).collect())?;
        let (since, until) = window(matches, &filter, now)?;
        let range = |option| -> anyhow::Result<_> {
            let count = matches.get_one::<String>(option).map(|text| nodes::parse_count(text)).transpose()?;
            Ok(count.map(|count| count.min.into()..=count.max.into()))
        };
        let limit = |option| matches.get_one::<String>(option).map(|text| duration::parse_limit(text)).transpose();
        let time_limits = match (limit("timelimit-min")?, limit("timelimit-max")?) {
            (None, None) => None,
            (Some(only), None) => Some(only..=only),
            (least, Some(most)) => Some(least.unwrap_or(TimeLimit::Seconds(0))..=most),
        };
        let mut clusters = list(matches, "clusters");
        if matches.get_flag("allclusters") || clusters.iter().any(|name| name == "all" || name == "-1") {
            clusters.clear();
        }
        Ok(Self {
            filter,
            named,
            since,
            until,
            all_attempts: matches.get_flag("duplicates"),
            clusters,
            constraints: list(matches, "constraints"),
            reasons: list(matches, "reason"),
            flags: flags(matches)?,
            nodes: range("nnodes")?,
            cpus: range("ncpus")?,
            time_limits,
        })
    }

    /// For `-v`.
    pub fn summary(&self, now: Timestamp) -> String {
        let states: Vec<_> = self.filter.states.iter().map(|state| state.name()).collect();
        let which = if states.is_empty() { "Eligible".into() } else { states.join(",") };
        let (from, to) = (
            self.since.filter(|since| since.0 > 0).map_or("Epoch 0".into(), options::date),
            options::date(self.until.unwrap_or(now)),
        );
        format!("Jobs {which} in the time window from {from} to {to}")
    }

    pub fn request(&self, with_steps: bool) -> ListHistory {
        let (since, until) = if self.counts_from_submission() { (None, None) } else { (self.since, self.until) };
        ListHistory { filter: self.filter.clone(), since, until, all_attempts: self.all_attempts, with_steps }
    }

    /// A job that is named is in the period from its submission on, and any other only once it is eligible.
    fn counts_from_submission(&self) -> bool {
        !self.named.is_empty() && self.filter.states.is_empty()
    }

    fn existed_in_period(&self, job: &Job) -> bool {
        let ended_before = |since| job.verdict().is_some_and(|(ended, _)| ended < since);
        self.until.is_none_or(|until| job.submitted <= until) && !self.since.is_some_and(ended_before)
    }

    /// Of the records that the controller sends.
    pub fn accepts(&self, history: &HistoryView) -> bool {
        let (view, job) = (&history.view, &history.view.job);
        let is_among =
            |names: &[Name], name: &str| names.is_empty() || names.iter().any(|it| it.eq_ignore_ascii_case(name));
        let features = || job.spec.needs.constraint.iter().flat_map(|constraint| constraint.features());
        is_among(&self.clusters, &history.cluster)
            && (!self.counts_from_submission() || self.existed_in_period(job))
            && is_among(&self.reasons, &view.reason)
            && (self.flags.is_empty() || record::flags(job).split(',').any(|flag| is_among(&self.flags, flag)))
            && self.constraints.iter().all(|wanted| features().any(|feature| feature == wanted))
            && self.nodes.as_ref().is_none_or(|range| range.contains(&view.tres().nodes))
            && self.cpus.as_ref().is_none_or(|range| range.contains(&view.tres().cpus))
            && self.time_limits.as_ref().is_none_or(|range| range.contains(&job.terms.time_limit))
    }
}

/// The values of an option that adds up when it is repeated.
pub fn joined(matches: &ArgMatches, option: &str) -> String {
    matches.get_many::<String>(option).into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(",")
}

fn list(matches: &ArgMatches, option: &str) -> Vec<Name> {
    options::names(&joined(matches, option))
}

fn flags(matches: &ArgMatches) -> anyhow::Result<Vec<Name>> {
    // No job here has the first two.
    const KNOWN: [&str; 5] = ["SchedNotSet", "SchedSubmit", "SchedMain", "SchedBackfill", "StartReceived"];
    let flags = list(matches, "flags");
    match flags.iter().find(|flag| !KNOWN.iter().any(|known| known.eq_ignore_ascii_case(flag))) {
        Some(flag) => bail!(refusal(format!("Invalid job flag {flag}"), format!("choose from {}", KNOWN.join(", ")))),
        None => Ok(flags),
    }
}

fn state(word: &str) -> anyhow::Result<JobState> {
    if let Some(state) = JobState::parse(word) {
        return Ok(state);
    }
    let fix = cli::nearest(word, JobState::ALL.iter().map(|state| state.name()))
        .map_or("`squeue --helpstate` lists the states".into(), |name| format!("did you mean {name}?"));
    bail!(refusal(format!("unrecognized job state value '{word}'"), fix))
}

fn filter(matches: &ArgMatches, jobs: Vec<JobRef>) -> anyhow::Result<JobFilter> {
    let lowercase = |option| options::names(&joined(matches, option).to_lowercase());
    let mut users = list(matches, "user");
    if matches.get_flag("allusers") || users.iter().any(|user| user == "-1") {
        users.clear();
    } else if users.is_empty() && jobs.is_empty() && !nix::unistd::getuid().is_root() {
        users.push(host::own_uid());
    }
    let nodes = joined(matches, "nodelist");
    Ok(JobFilter {
        jobs,
        users,
        groups: list(matches, "group"),
        names: list(matches, "name"),
        partitions: list(matches, "partition"),
        accounts: lowercase("accounts"),
        qos: lowercase("qos"),
        wckeys: list(matches, "wckeys"),
        nodes: if nodes.is_empty() { Vec::new() } else { hostlist::expand(&nodes)? },
        states: list(matches, "state").iter().map(|word| state(word)).collect::<Result<_, _>>()?,
        ..JobFilter::default()
    })
}

/// By default: today; for named jobs, all time; for states, this moment.
fn window(
    matches: &ArgMatches,
    filter: &JobFilter,
    now: Timestamp,
) -> anyhow::Result<(Option<Timestamp>, Option<Timestamp>)> {
    let given = |option| matches.get_one::<String>(option).map(|text| moment::parse_past(text, now)).transpose();
    let (since, until) = (given("starttime")?, given("endtime")?);
    let (since, until) = match (filter.jobs.is_empty(), filter.states.is_empty()) {
        (false, true) => (since, until),
        (false, false) => (since.or(Some(Timestamp(0))), until.or(since)),
        (true, true) => (Some(since.map_or_else(|| moment::parse_past("00:00", now), Ok)?), until),
        (true, false) => (since.or(Some(now)), until.or(since)),
    };
    if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
        let text = format!("Start time ({}) requested is after end time ({}).", moment::iso(since), moment::iso(until));
        bail!(refusal(text, "without --starttime, the period starts at midnight, or with --state now"));
    }
    Ok((since, until))
}
