//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::Status;
use crate::model::{GPU, GpuProgress, Job, Tres};
use crate::protocol::views::{JobView, NodeView, Timing};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// One metric, with the sum for each set of labels.
#[derive(Debug)]
struct Metric {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    sums: BTreeMap<Labels, f64>,
}

pub fn render(status: &Status) -> anyhow::Result<String> {
    let mut registry = Registry::with_prefix("rota");
    for metric in
        [of_nodes, of_jobs, of_gpus, of_shares, of_controller, of_replicas].into_iter().flat_map(|of| of(status))
    {
        registry.register_collector(Box::new(metric));
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

fn of_nodes(status: &Status) -> Vec<Metric> {
    let mut nodes = Metric::gauge("nodes", "Nodes by state.");
    let mut states = Metric::gauge("node_state", "1 for the state that the node is in.");
    let mut responding = Metric::gauge("node_responding", "1 if the node's agent is connected.");
    let mut configured = Metric::gauge("node_resources", "What the node has. Memory is in bytes.");
    let mut allocated = Metric::gauge("node_resources_allocated", "What jobs hold of it. Memory is in bytes.");
    // The nodes of hidden partitions count, under no name.
    for node in &status.cluster.nodes {
        nodes.add([("state", node.state().word())], 1.0);
    }
    for node in shown_nodes(status) {
        let (name, state) = (node.spec.name.as_str(), node.state().word());
        states.add([("node", name), ("state", state)], 1.0);
        responding.add([("node", name)], u8::from(node.responding).into());
        for resource in resources(&node.configured) {
            configured.add([("node", name), ("resource", resource)], amount(&node.configured, resource));
            allocated.add([("node", name), ("resource", resource)], amount(&node.allocated, resource));
        }
    }
    let mut total = Metric::gauge("licenses", "Licences that the cluster has.");
    let mut used = Metric::gauge("licenses_used", "Licences that jobs hold.");
    for license in &status.licenses {
        total.add([("license", &license.name)], license.total.into());
        used.add([("license", &license.name)], license.used.into());
    }
    vec![nodes, states, responding, configured, allocated, total, used]
}

fn of_replicas(status: &Status) -> Vec<Metric> {
    if status.controllers.all.is_empty() {
        return Vec::new();
    }
    let mut term = Metric::gauge("controller_term", "Rises with each election.");
    let mut roles = Metric::gauge("controller_role", "1 for the role that the replicated controller has.");
    let mut lags = Metric::gauge("controller_lag_commits", "The commits that it has yet to sync.");
    let mut files = Metric::gauge("controller_files_differ", "1 if its slurm.conf is not the one in force.");
    term.add([], status.controllers.term as f64);
    for each in &status.controllers.all {
        roles.add([("controller", &each.name), ("role", each.role.name())], 1.0);
        files.add([("controller", &each.name)], u8::from(each.files_differ).into());
        if let Some(lag) = each.lag {
            lags.add([("controller", &each.name)], lag as f64);
        }
    }
    vec![term, roles, lags, files]
}

fn of_jobs(status: &Status) -> Vec<Metric> {
    let mut jobs = Metric::gauge("jobs", "Jobs that wait or run. Each task of an array counts.");
    let mut reasons = Metric::gauge("jobs_waiting", "Waiting jobs by reason.");
    let mut held = Metric::gauge("job_resources", "What jobs hold, or while waiting ask for. Memory is in bytes.");
    let mut longest =
        Metric::gauge("longest_wait_seconds", "How long the job that has been eligible longest has waited.");
    for view in &status.jobs {
        let JobView { job, reason, .. } = view;
        let shown = job.partitions().iter().filter(|name| !status.hidden_partitions.contains(name));
        let partition = shown.map(|name| name.as_str()).collect::<Vec<_>>().join(",");
        let state = job.state().name().to_lowercase();
        // The jobs of hidden partitions count, under no name.
        let (account, user) = match partition.is_empty() {
            true => ("", ""),
            false => (job.terms.account.as_deref().unwrap_or_default(), job.owner.name.as_str()),
        };
        let count = job.count() as f64;
        jobs.add([("partition", &partition), ("account", account), ("user", user), ("state", &state)], count);
        for resource in resources(view.tres()) {
            let labels = [("account", account), ("user", user), ("state", &state), ("resource", resource)];
            held.add(labels, amount(view.tres(), resource) * count);
        }
        if job.is_pending() {
            // What follows a comma names nodes, which would make labels without end.
            reasons.add([("partition", &partition), ("reason", reason.split(',').next().unwrap_or_default())], count);
            let wait = longest.sums.entry(vec![("partition", partition)]).or_default();
            *wait = wait.max(waited(job, status));
        }
    }
    vec![jobs, reasons, held, longest]
}

fn of_gpus(status: &Status) -> Vec<Metric> {
    let mut withheld = Metric::gauge("node_gpus_withheld", "GPUs that are out of service on a node that works.");
    for node in shown_nodes(status).filter(|node| node.spec.gres.iter().any(|pool| pool.name == GPU)) {
        withheld.add([("node", &node.spec.name)], node.withheld_gpus.as_ref().map_or(0, |(gpus, _)| gpus.len()) as f64);
    }
    let mut held = Metric::gauge("job_gpus", "The GPUs that a running job holds, with parts as fractions.");
    let mut busy = Metric::gauge("job_gpu_utilization_ratio", "How busy they were at the last reading; 1 is all.");
    let mut memory = Metric::gauge("job_gpu_memory_bytes", "The memory in use then, on the fullest of them.");
    let mut idle = Metric::gauge("job_gpu_idle_seconds", "For how long all of them have been idle.");
    let mut energy = Metric::counter("job_gpu_energy_joules", "The energy that they have used for the job.");
    for (job, GpuProgress { so_far, lately, idle_for }) in &status.gpus {
        let Some(run) = job.active() else { continue };
        let (id, account) = (job.id.to_string(), job.terms.account.as_deref().unwrap_or_default());
        let labels = [("job_id", &*id), ("user", &job.owner.name), ("account", account), ("partition", &run.partition)];
        held.add(labels, run.gpu_share());
        if let Some(efficiency) = lately.efficiency() {
            busy.add(labels, efficiency);
        }
        memory.add(labels, lately.peak_memory_mb as f64 * f64::from(1 << 20));
        idle.add(labels, *idle_for as f64);
        energy.add(labels, so_far.joules as f64);
    }
    vec![withheld, held, busy, memory, idle, energy]
}

fn of_shares(status: &Status) -> Vec<Metric> {
    let mut shares = Metric::gauge("share_ratio", "An account's or a user's normalised shares.");
    let mut usage = Metric::gauge("usage_billing_seconds", "Its decayed usage.");
    let mut factors = Metric::gauge("fair_share_factor", "Its fair-share factor.");
    let is_hidden = |name| status.hidden_partitions.contains(name);
    for row in status.shares.iter().filter(|row| !row.key.partition.as_ref().is_some_and(is_hidden)) {
        let (user, partition) = (row.key.user.as_deref(), row.key.partition.as_deref());
        let labels = [
            ("account", row.key.account.as_str()),
            ("user", user.unwrap_or("")),
            ("partition", partition.unwrap_or("")),
        ];
        shares.add(labels, row.standing.norm_shares);
        usage.add(labels, row.standing.usage);
        if let Some(factor) = row.standing.factor {
            factors.add(labels, factor);
        }
    }
    vec![shares, usage, factors]
}

fn of_controller(status: &Status) -> Vec<Metric> {
    let counters = &status.counters;
    let mut build = Metric::gauge("build_info", "1, with the controller's version and the cluster's name.");
    build.add([("version", env!("CARGO_PKG_VERSION")), ("cluster", &status.cluster.cluster)], 1.0);
    let mut queue = Metric::gauge("queue_jobs", "All the jobs that wait or run, whatever PrivateData hides.");
    queue.add([("state", "pending")], counters.jobs_pending as f64);
    queue.add([("state", "running")], counters.jobs_running as f64);
    let mut events = Metric::counter("job_events", "Jobs that were submitted, started or ended.");
    let counts = [
        ("submitted", counters.jobs_submitted),
        ("started", counters.jobs_started),
        ("backfilled", counters.jobs_backfilled),
        ("completed", counters.jobs_completed),
        ("cancelled", counters.jobs_cancelled),
        ("failed", counters.jobs_failed),
    ];
    for (event, count) in counts {
        events.add([("event", event)], count as f64);
    }
    let mut operations = Metric::counter("operations", "Scheduling passes, commits to the store, and requests.");
    let mut seconds = Metric::counter("operation_seconds", "The time that they took.");
    let requests = counters.requests.iter().map(|(name, timing)| (name.as_str(), timing));
    for (name, Timing { count, total_us, .. }) in
        [("pass", &counters.passes), ("commit", &counters.commits)].into_iter().chain(requests)
    {
        operations.add([("operation", name)], *count as f64);
        seconds.add([("operation", name)], *total_us as f64 / 1e6);
    }
    vec![build, queue, events, operations, seconds]
}

fn shown_nodes(status: &Status) -> impl Iterator<Item = &NodeView> {
    status.cluster.nodes.iter().filter(|node| !status.hidden_nodes.contains(&node.spec.name))
}

fn waited(job: &Job, status: &Status) -> f64 {
    job.eligible.map_or(0, |eligible| (status.now - eligible).max(0)) as f64
}

fn resources(tres: &Tres) -> impl Iterator<Item = &str> {
    tres.iter().filter(|(name, count)| *count > 0 && !["node", "billing"].contains(name)).map(|(name, _)| name)
}

fn amount(tres: &Tres, resource: &str) -> f64 {
    tres.get(resource) as f64 * if resource == "mem" { f64::from(1 << 20) } else { 1.0 }
}

impl Metric {
    fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { name, help, kind: MetricType::Gauge, sums: BTreeMap::new() }
    }

    /// The encoder ends its name in `_total`.
    fn counter(name: &'static str, help: &'static str) -> Self {
        Self { kind: MetricType::Counter, ..Self::gauge(name, help) }
    }

    fn add<const N: usize>(&mut self, labels: [(&'static str, &str); N], value: f64) {
        *self.sums.entry(labels.map(|(name, value)| (name, value.into())).into()).or_default() += value;
    }
}

impl Collector for Metric {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = encoder.encode_descriptor(self.name, self.help, None, self.kind)?;
        self.sums.iter().try_for_each(|(labels, sum)| match self.kind {
            MetricType::Counter => ConstCounter::new(*sum).encode(family.encode_family(labels)?),
            _ => ConstGauge::new(*sum).encode(family.encode_family(labels)?),
        })
    }
}
