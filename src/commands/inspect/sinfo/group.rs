//! A line of `sinfo`: nodes that are alike in what is shown of them.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use crate::commands::host;
use crate::commands::inspect::cells::{self, NA, NULL, bound, measure};
use crate::commands::inspect::{node_fields, partition_fields};
use crate::commands::table::json::{self, Shape::*};
use crate::commands::table::{Cell, Field};
use crate::model::{Notice, Partition, TimeLimit};
use crate::protocol::views::{NodeState, NodeView, PartitionView};

/// Fields that never part nodes: most add them up or list them.
const POOLED: [&str; 6] = ["CPUsState", "NodeAI", "NodeAIOT", "NodeList", "Nodes", "Port"];

/// Fields that show a range, and part nodes only under `--exact`.
const RANGED: [&str; 10] =
    ["Cores", "CPUs", "CPUsLoad", "Disk", "FreeMem", "Memory", "Sockets", "SocketCoreThread", "Threads", "Weight"];

type Amount = fn(&NodeView) -> u64;

pub struct Group<'a> {
    /// The first partition that one of its nodes was found in.
    pub view: &'a PartitionView,
    pub position: usize,
    /// Empty where a partition has no node to show.
    pub nodes: Vec<&'a NodeView>,
}

type F<'a> = Field<Group<'a>>;

impl<'a> Group<'a> {
    #[rustfmt::skip]
    pub const FIELDS: &'a [F<'a>] = &[
        F::new("AllocMem", |g| g.first().map_or(0, |n| n.allocated.memory_mb).into()).header("ALLOCMEM").json("memory.allocated", Number),
        F::new("AllocNodes", |g| Cell::hosts(&g.partition().submit_hosts, "all")).letter('S').header("ALLOCNODES"),
        F::new("Available", |g| partition_fields::state(g.partition()).to_lowercase().into()).letter('a').header("AVAIL"),
        F::fixed("Cluster", NA).letter('V').header("CLUSTER").json("cluster", Text),
        F::new("Comment", |g| Cell::or(g.first().and_then(|n| n.spec.comment.as_ref()), NULL)).header("COMMENT").json("comment", Text),
        F::new("Cores", |g| g.least(|n| n.spec.cores_per_socket.into())).letter('Y').header("CORES"),
        F::new("CPUs", |g| g.least(|n| n.spec.cpus.into())).letter('c').header("CPUS"),
        F::new("CPUsLoad", |g| g.span(|n| Some(n.load?.cpu_hundredths.into()), node_fields::load)).letter('O').header("CPU_LOAD"),
        F::new("CPUsState", |g| with_total(g.cpu_counts())).letter('C').header("CPUS(A/I/O/T)"),
        F::new("DefaultTime", |g| Cell::or(g.partition().default_time.map(time), "n/a")).letter('L').header("DEFAULTTIME"),
        F::new("Disk", |g| g.least(|n| n.spec.tmp_disk_mb)).letter('d').header("TMP_DISK"),
        F::fixed("Extra", NULL).header("EXTRA").json("extra", Text),
        F::new("Features", |g| g.features()).letter('f').header("AVAIL_FEATURES").json("features.total", Text),
        F::new("features_act", |g| g.features()).letter('b').header("ACTIVE_FEATURES").json("features.active", Text),
        F::new("FreeMem", |g| g.span(|n| Some(n.load?.free_memory_mb), Cell::from)).letter('e').header("FREE_MEM"),
        F::new("Gres", |g| Cell::or(g.first().and_then(NodeView::gres), NULL)).letter('G').header("GRES").json("gres.total", Text),
        F::new("GresUsed", |g| Cell::or(g.first().and_then(NodeView::gres_used), NULL)).header("GRES_USED").json("gres.used", Text),
        F::new("Groups", |g| Cell::list(&g.partition().allow_groups, "all")).letter('g').header("GROUPS"),
        F::new("MaxCPUsPerNode", |g| bound(g.partition().max_cpus_per_node)).letter('B').header("MAX_CPUS_PER_NODE").json("cpus.per_node.max", Optional),
        F::new("Memory", |g| g.least(|n| n.spec.memory_mb)).letter('m').header("MEMORY"),
        F::new("NodeAddr", |g| Cell::hosts(g.first().map(|n| &n.spec.address), "")).letter('o').header("NODE_ADDR"),
        F::new("NodeAI", |g| counts(&g.node_counts()[..2])).letter('A').header("NODES(A/I)"),
        F::new("NodeAIOT", |g| with_total(g.node_counts())).letter('F').header("NODES(A/I/O/T)"),
        F::new("NodeHost", |g| Cell::hosts(g.first().map(|n| &n.spec.hostname), "")).letter('n').header("HOSTNAMES"),
        F::new("NodeList", |g| Cell::hosts(g.nodes.iter().map(|n| &n.spec.name), "")).letter('N').header("NODELIST"),
        F::new("Nodes", |g| g.nodes.len().into()).letter('D').header("NODES").json("nodes.total", Number),
        F::new("OverSubscribe", |g| partition_fields::oversubscribe(g.partition())).aliases(&["Share"]).letter('h').header("OVERSUBSCRIBE"),
        F::new("Partition", |g| [g.partition().name.as_str(), if g.partition().is_default { "*" } else { "" }].concat().into()).letter('P').header("PARTITION"),
        F::new("PartitionName", |g| (&g.partition().name).into()).letter('R').header("PARTITION"),
        F::new("Port", |g| g.first().map_or(0, |n| u32::from(n.spec.port)).into()).header("PORT").json("port", Number),
        F::new("PreemptMode", |g| partition_fields::preempt_mode(g.view)).letter('M').header("PREEMPT_MODE"),
        F::new("PriorityJobFactor", |g| g.partition().priority_job_factor.into()).letter('I').header("PRIO_JOB_FACTOR"),
        F::new("PriorityTier", |g| g.partition().priority_tier.into()).aliases(&["Priority"]).letter('p').header("PRIO_TIER"),
        F::new("Reason", |g| Cell::or(g.notice().map(|it| &it.reason), "none")).letter('E').header("REASON").json("reason.description", Text),
        F::new("Reservation", |g| g.first().and_then(|n| Some(&n.reservation.as_ref()?.0)).into()).letter('i').header("RESERVATION").json("reservation", Text),
        F::new("Root", |g| if g.partition().root_only { "yes" } else { "no" }.into()).letter('r').header("ROOT"),
        F::new("Size", |g| g.job_size()).letter('s').header("JOB_SIZE"),
        F::new("Sockets", |g| g.least(|n| n.spec.sockets.into())).letter('X').header("SOCKETS"),
        F::new("SocketCoreThread", |g| g.topology()).letter('z').header("S:C:T"),
        F::new("StateCompact", |g| g.state_as(NodeState::short)).letter('t').header("STATE"),
        F::new("StateComplete", |g| g.state_as(|state| state.parts().join("+").to_lowercase())).header("STATECOMPLETE"),
        F::new("StateLong", |g| g.state_as(NodeState::long)).letter('T').header("STATE"),
        F::new("Threads", |g| g.least(|n| n.spec.threads_per_core.into())).letter('Z').header("THREADS"),
        F::new("Time", |g| time(g.partition().max_time)).letter('l').header("TIMELIMIT"),
        F::new("TimeStamp", |g| Cell::or(g.notice().map(|it| it.at), "Unknown")).letter('H').header("TIMESTAMP").json("reason.time", Number),
        F::new("User", |g| Cell::or(g.notice().map(|it| &it.by), "Unknown")).letter('u').header("USER").json("reason.user", Text),
        F::new("UserLong", |g| Cell::or(g.notice().map(|it| with_uid(&it.by)), "Unknown")).letter('U').header("USER"),
        F::new("Version", |g| Cell::or(g.first().and_then(|n| Some(&n.status.hardware.as_ref()?.version)), NA)).letter('v').header("VERSION"),
        F::new("Weight", |g| g.least(|n| n.spec.weight.into())).letter('w').header("WEIGHT"),
        F::new("PartitionOrder", |g| g.position.into()).header("ORDER").unlisted(),
    ];

    /// Joins the groups that the shown fields do not tell apart.
    pub fn merge(groups: Vec<Self>, shown: &[&F<'a>], exact: bool) -> Vec<Self> {
        let parts = |field: &&&F| !POOLED.contains(&field.name) && (exact || !RANGED.contains(&field.name));
        let mut merged: Vec<Self> = Vec::new();
        let mut positions = HashMap::new();
        let mut seen = HashSet::new();
        for group in groups {
            let key: Vec<_> = shown.iter().filter(parts).map(|field| field.value(&group).to_string()).collect();
            let position = *positions.entry(key).or_insert_with(|| {
                merged.push(Self { nodes: Vec::new(), ..group });
                merged.len() - 1
            });
            let is_new = |node: &&'a NodeView| seen.insert((position, &node.spec.name));
            merged[position].nodes.extend(group.nodes.into_iter().filter(is_new));
        }
        // A node's place in the cluster's list is its place in the order of names.
        merged.iter_mut().for_each(|group| group.nodes.sort_by_key(|node| std::ptr::from_ref(*node)));
        merged
    }

    pub fn json(&self) -> Value {
        let mut object = json::object(Self::FIELDS, self);
        let mut put = |path: &str, value| json::put(&mut object, path, value);
        put("node.state", json!(self.state().unwrap_or_default().parts()));
        put("nodes.nodes", self.nodes.iter().map(|node| node.spec.name.as_str()).collect());
        put("cpus.total", json!(self.cpu_counts().iter().sum::<u64>()));
        for (position, state) in ["allocated", "idle", "other"].iter().enumerate() {
            put(&format!("nodes.{state}"), json!(self.node_counts()[position]));
            put(&format!("cpus.{state}"), json!(self.cpu_counts()[position]));
        }
        let ranges: [(&str, Amount); 8] = [
            ("cpus", |node| node.spec.cpus.into()),
            ("cpus.load", |node| node.load.map_or(0, |load| load.cpu_hundredths.into())),
            ("sockets", |node| node.spec.sockets.into()),
            ("cores", |node| node.spec.cores_per_socket.into()),
            ("threads", |node| node.spec.threads_per_core.into()),
            ("disk", |node| node.spec.tmp_disk_mb),
            ("memory", |node| node.spec.memory_mb),
            ("weight", |node| node.spec.weight.into()),
        ];
        for (path, amount) in ranges {
            let (least, most) = self.range(|node| Some(amount(node))).unwrap_or_default();
            put(&format!("{path}.minimum"), json!(least));
            put(&format!("{path}.maximum"), json!(most));
        }
        let (least, most) = self.range(|node| Some(node.load?.free_memory_mb)).unzip();
        put("memory.free", json!({"minimum": Optional.of(&least.into()), "maximum": Optional.of(&most.into())}));
        put("partition", json::object(partition_fields::FIELDS, self.view));
        object
    }

    pub fn state(&self) -> Option<NodeState> {
        self.first().map(NodeView::state)
    }

    fn state_as(&self, spell: fn(NodeState) -> String) -> Cell<'a> {
        Cell::or(self.state().map(|state| measure(state.rank(), spell(state))), "n/a")
    }

    fn first(&self) -> Option<&'a NodeView> {
        self.nodes.first().copied()
    }

    fn partition(&self) -> &'a Partition {
        &self.view.partition
    }

    fn notice(&self) -> Option<&'a Notice> {
        self.first()?.notice()
    }

    fn features(&self) -> Cell<'a> {
        Cell::list(self.first().map_or(&[], |node| &node.spec.features), NULL)
    }

    fn job_size(&self) -> Cell<'a> {
        let least = self.partition().min_nodes.max(1);
        match self.partition().max_nodes {
            Some(most) if most == least => most.into(),
            Some(most) => measure(most.into(), format!("{least}-{most}")),
            None => measure(u64::MAX, format!("{least}-infinite")),
        }
    }

    fn topology(&self) -> Cell<'a> {
        let sockets = self.least(|node| node.spec.sockets.into());
        let cores = self.least(|node| node.spec.cores_per_socket.into());
        format!("{sockets}:{cores}:{}", self.least(|node| node.spec.threads_per_core.into())).into()
    }

    fn range(&self, amount: impl Fn(&NodeView) -> Option<u64>) -> Option<(u64, u64)> {
        let amounts = || self.nodes.iter().filter_map(|node| amount(node));
        amounts().min().zip(amounts().max())
    }

    /// `8`, or `8+` if some have more.
    fn least(&self, amount: Amount) -> Cell<'a> {
        let (least, most) = self.range(|node| Some(amount(node))).unwrap_or_default();
        if least == most { least.into() } else { measure(least, format!("{least}+")) }
    }

    /// `0.80`, or `0.80-1.25`.
    fn span(&self, amount: fn(&NodeView) -> Option<u64>, spell: fn(u64) -> Cell<'static>) -> Cell<'a> {
        match self.range(amount) {
            None if self.nodes.is_empty() => spell(0),
            None => Cell::Absent(NA),
            Some((least, most)) if least == most => spell(least),
            Some((least, most)) => measure(least, format!("{}-{}", spell(least), spell(most))),
        }
    }

    fn cpu_counts(&self) -> [u64; 3] {
        let add = |sums: [u64; 3], node: &&NodeView| std::array::from_fn(|kind| sums[kind] + node.cpu_counts()[kind]);
        self.nodes.iter().fold([0; 3], add)
    }

    /// Allocated, idle and other.
    fn node_counts(&self) -> [u64; 3] {
        let mut sums = [0; 3];
        for state in self.nodes.iter().map(|node| node.state()) {
            sums[if state.is_busy() { 0 } else { 1 + usize::from(state.is_closed()) }] += 1;
        }
        sums
    }
}

fn counts(counts: &[u64]) -> Cell<'static> {
    measure(counts[0], counts.iter().map(u64::to_string).collect::<Vec<_>>().join("/"))
}

fn with_total([allocated, idle, other]: [u64; 3]) -> Cell<'static> {
    counts(&[allocated, idle, other, allocated + idle + other])
}

fn time(limit: TimeLimit) -> Cell<'static> {
    if limit == TimeLimit::Unlimited { Cell::Unbounded("infinite") } else { cells::limit(limit, Cell::Short) }
}

fn with_uid(user: &str) -> String {
    host::user(user).map_or_else(|| user.into(), |it| format!("{user}({})", it.uid))
}
