//! Reads the keys that apply to the whole cluster, and says how they stand.

use super::settings::{AllocationUnit, CompletionKind, Config, ControllerSettings};
use super::syntax::{ConfigError, Line, Pair, Warnings};
use super::table::{Key, Style, Support, Table, gives_way};
use super::values;
use super::{keys, parameters};
use crate::model::text::duration;
use crate::model::{Name, Seconds};

/// The configuration, with the settings that only count in combination with others.
#[derive(Default)]
pub struct Draft {
    pub config: Config,
    pub agent_port: u16,
    pub disable_root_jobs: bool,
    pub tracks_by_cgroup: bool,
    pub kills_over_memory: bool,
    pub sample_interval: i64,
    pub confines_by_cgroup: bool,
    pub whole_nodes: bool,
    pub has_switches: bool,
    /// From `SelectTypeParameters`: the unit, and whether memory is consumable.
    pub consumables: Option<(AllocationUnit, bool)>,
    pub health_program: Option<String>,
    pub health_interval: Seconds,
    pub limits_excepted: Option<Vec<u32>>,
    /// `ControlMachine` and `BackupController`, and their addresses.
    pub old_hosts: [Vec<Name>; 2],
    pub old_addresses: [Vec<Name>; 2],
    /// Warnings about the value that was last applied.
    pub remarks: Vec<(Support, String)>,
    /// What looks like a mistake in that value.
    pub slips: Vec<String>,
    pub completion_kind: Option<CompletionKind>,
    pub completion_place: Option<std::path::PathBuf>,
    pub plugstack: Option<Name>,
}

struct Assignment<'a> {
    key: &'static Key<Draft>,
    pair: &'a Pair,
    line: &'a Line,
}

/// What is shown for a key that has no value.
pub const NULL: &str = "(null)";

pub type Rows = Vec<(String, String)>;

pub fn read(lines: &[Line], warnings: &mut Warnings) -> Result<(Draft, Rows), ConfigError> {
    let assignments = collect(lines, warnings)?;
    let is_given = |key: &Key<Draft>| assignments.iter().any(|given| given.key.name == key.name);
    let mut draft = keys::all().filter(|key| !is_given(key)).defaults();
    parameters::scheduler_defaults(&mut draft.config.scheduling);
    for Assignment { key, pair, line } in &assignments {
        key.apply(&mut draft, &pair.value).map_err(|problem| line.error(problem))?;
        for (support, remark) in draft.remarks.drain(..) {
            warnings.add_about_key(line, key.name, format_args!("{}: {remark}", key.name), Some(support));
        }
        for slip in draft.slips.drain(..) {
            warnings.add_about_key(line, key.name, format_args!("{}: {slip}", key.name), None);
        }
    }
    draft.settle();
    if let Some(problem) = replication_problem(&draft.config.controller)
        && let Some(given) = assignments.iter().find(|given| given.key.name == "SlurmctldParameters")
    {
        return Err(given.line.error(problem));
    }
    let rows = rows(&assignments, &draft.config);
    Ok((draft, rows))
}

/// In the order of the file. Of a repeated key only the last counts, and an empty value restores the default.
fn collect<'a>(lines: &'a [Line], warnings: &mut Warnings) -> Result<Vec<Assignment<'a>>, ConfigError> {
    let mut assignments: Vec<Assignment> = Vec::new();
    for line in lines.iter().filter(|line| line.subject().is_none()) {
        for pair in &line.pairs {
            if pair.is("NodeName") || pair.is("PartitionName") {
                return Err(line.error(format_args!("{} must come first on its line; move it there", pair.key)));
            }
            let Some(key) = keys::all().look_up(line, pair, warnings) else { continue };
            let is_replaced = |earlier: &Assignment| {
                earlier.key.name == key.name && (key.style != Style::Each || earlier.pair.value == pair.value)
            };
            if assignments.iter().any(|earlier| is_replaced(earlier) && earlier.pair.value != pair.value) {
                let twice = format_args!("{} is set more than once, and the last value counts", key.name);
                warnings.add_about_key(line, key.name, twice, None);
            }
            assignments.retain(|earlier| !is_replaced(earlier));
            assignments.extend((!pair.value.is_empty()).then_some(Assignment { key, pair, line }));
        }
    }
    let pairs: Vec<_> = assignments.iter().map(|given| given.pair).collect();
    assignments.retain(|given| !gives_way(given.line, given.pair, pairs.iter().copied(), warnings));
    Ok(assignments)
}

impl Draft {
    fn settle(&mut self) {
        let Config { scheduling, agent, controller, .. } = &mut self.config;
        let (unit, memory) = self.consumables.unwrap_or((AllocationUnit::Core, !self.whole_nodes));
        scheduling.unit = if self.whole_nodes { AllocationUnit::Node } else { unit };
        scheduling.memory_is_consumable = memory;
        let interval = self.health_interval;
        agent.health_check = self.health_program.take().filter(|_| interval > 0).map(|program| (program, interval));
        agent.checks_health_on_request = agent.health_check.is_some() && !controller.health_states.is_empty();
        controller.completion = match (self.completion_kind, self.completion_place.take()) {
            (Some(CompletionKind::File), None) => Some((CompletionKind::File, "/var/log/slurm_jobcomp.log".into())),
            (kind, place) => kind.zip(place),
        };
        if let Some(excepted) = &self.limits_excepted {
            agent.propagated_limits = values::LIMITS
                .iter()
                .map(|(_, limit)| *limit as u32)
                .filter(|limit| !excepted.contains(limit))
                .collect();
        }
        if controller.hosts.is_empty() {
            for (names, addresses) in self.old_hosts.iter().zip(&self.old_addresses) {
                let host = |(index, name): (usize, &Name)| (name.clone(), addresses.get(index).unwrap_or(name).clone());
                controller.hosts.extend(names.iter().enumerate().map(host));
            }
        }
        if controller.hosts.is_empty() {
            controller.hosts.push(("localhost".into(), "localhost".into()));
        }
    }
}

fn replication_problem(controller: &ControllerSettings) -> Option<String> {
    let hosts = &controller.hosts;
    let is_repeated = |(index, (name, address)): &(usize, &(Name, Name))| {
        hosts[..*index].iter().any(|earlier| earlier.0 == *name || earlier.1 == *address)
    };
    if !controller.replicates {
        None
    } else if ![3, 5].contains(&hosts.len()) {
        Some(format!("replicate needs 3 or 5 SlurmctldHost lines, not {}; any node can be one of them", hosts.len()))
    } else if let Some((_, (name, _))) = hosts.iter().enumerate().find(is_repeated) {
        Some(format!("replicate needs a host of its own for each controller, and {name} repeats a SlurmctldHost"))
    } else if controller.port == 0 {
        Some("replicate needs a SlurmctldPort other than 0, for the controllers to find each other".into())
    } else {
        None
    }
}

fn rows(assignments: &[Assignment], config: &Config) -> Rows {
    let mut rows = Rows::new();
    for key in keys::all() {
        let mut given =
            assignments.iter().filter(|given| given.key.name == key.name).map(|given| given.pair.value.as_str());
        match key.style {
            Style::Hidden => {}
            Style::IfSet => rows.extend(given.map(|value| (key.name.into(), value.into()))),
            Style::Each => {
                rows.extend(given.enumerate().map(|(index, value)| (format!("{}[{index}]", key.name), value.into())))
            }
            style => rows.push((key.name.into(), styled(given.next().unwrap_or(key.default), style))),
        }
    }
    for (index, (name, address)) in config.controller.hosts.iter().enumerate() {
        let host = if name == address { name.to_string() } else { format!("{name}({address})") };
        show(&mut rows, &format!("SlurmctldHost[{index}]"), host);
    }
    for (per_cpu, per_node) in [("DefMemPerCPU", "DefMemPerNode"), ("MaxMemPerCPU", "MaxMemPerNode")] {
        if !rows.iter().any(|(name, _)| name == per_cpu || name == per_node) {
            show(&mut rows, per_node, "UNLIMITED".into());
        }
    }
    // The old `FastSchedule=2` is shown as what it has become.
    if config.agent.config_overrides && rows.iter().any(|(name, value)| name == "SlurmdParameters" && value == NULL) {
        show(&mut rows, "SlurmdParameters", "config_overrides".into());
    }
    let per_gpu = rows.iter().filter(|(name, _)| name.ends_with("PerGPU"));
    let job_defaults: Vec<_> = per_gpu.map(|(name, value)| format!("{name}={value}")).collect();
    show(&mut rows, "JobDefaults", styled(&job_defaults.join(","), Style::Plain));
    show(&mut rows, "AccountingStorageTRES", config.accounting.tracked.join(","));
    rows
}

/// Adds or replaces a row, and keeps them in order.
pub fn show(rows: &mut Rows, name: &str, value: String) {
    rows.retain(|(each, _)| each != name);
    rows.push((name.into(), value));
    // Slurm puts `SlurmUser` before the daemons' keys.
    rows.sort_by_cached_key(|(name, _)| name.replace("SlurmUser", "Slurm").to_ascii_uppercase());
}

pub fn styled(value: &str, style: Style) -> String {
    match style {
        _ if value.is_empty() => NULL.into(),
        Style::Unit(unit) if !duration::is_unlimited(value) => format!("{value} {unit}"),
        Style::Unit(_) if value == "-1" => "INFINITE".into(),
        Style::Upper | Style::Unit(_) => value.to_ascii_uppercase(),
        Style::Lower => value.to_ascii_lowercase(),
        Style::Duration => duration::parse_seconds(value).map_or_else(|_| value.into(), duration::long),
        Style::YesNo => if values::yes_no(value) == Ok(true) { "yes" } else { "no" }.into(),
        _ => value.into(),
    }
}
