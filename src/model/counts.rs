//! What a job's counts of nodes, tasks and GPUs mean together.

use super::{GPU, GresNeed, Name, Needs, NodeCount, Per};

/// The counts of a `Needs`, with those filled in that follow from others. No GPU is counted in two ways.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts {
    pub nodes: Option<NodeCount>,
    pub tasks: Option<u64>,
    /// With `tasks`, only the most.
    pub tasks_per_node: Option<u64>,
    /// Those of a named kind come first, and none is counted by the socket.
    pub gres: Vec<GresNeed>,
    /// How many tasks share each GPU that is counted by the task.
    pub tasks_per_gpu: u64,
    /// The fix, if the options contradict each other. The counts are then the nearest that can be had.
    pub contradiction: Option<String>,
}

/// The ways in which one kind of GPU may be counted at once.
#[derive(Clone, Copy, Default)]
struct Gpus {
    total: Option<u64>,
    per_node: Option<u64>,
    per_task: Option<u64>,
}

impl Counts {
    pub fn of(needs: &Needs) -> Self {
        let by_node = |need: &GresNeed| match need.per {
            Per::Socket => {
                let count = need.count.saturating_mul(needs.min_sockets.unwrap_or(1).into());
                GresNeed { count, per: Per::Node, ..need.clone() }
            }
            _ => need.clone(),
        };
        let mut counts = Self {
            nodes: needs.nodes,
            tasks: needs.tasks.map(u64::from),
            tasks_per_node: needs.tasks_per_node.map(u64::from),
            gres: needs.gres.iter().filter(|need| need.count > 0).map(by_node).collect(),
            tasks_per_gpu: 1,
            contradiction: None,
        };
        counts.gres.sort_by_key(|need| need.kind.is_none());
        let sharing = needs.tasks_per_gpu.map(|tasks| u64::from(tasks.max(1)));
        match counts.take_gpus(needs) {
            Some((kind, mut gpus)) => {
                counts.reconcile(&mut gpus, sharing);
                let ways = [(Per::Job, gpus.total), (Per::Node, gpus.per_node), (Per::Task, gpus.per_task)];
                let need = |(per, count)| Some(GresNeed { name: GPU.into(), kind: kind.clone(), count: count?, per });
                counts.gres.extend(ways.into_iter().filter_map(need));
            }
            None => {
                let per_node = counts.gres.iter().filter(|need| need.name == GPU && need.per == Per::Node);
                let per_node = per_node.map(|need| need.count).reduce(u64::saturating_add);
                counts.limit_tasks_per_node(per_node.zip(sharing).map(|(gpus, each)| gpus.saturating_mul(each)));
            }
        }
        counts
    }

    /// Takes the GPUs out of `gres`, unless they are of several kinds, which are different GPUs and do add up.
    fn take_gpus(&mut self, needs: &Needs) -> Option<(Option<Name>, Gpus)> {
        let asked = || needs.gres.iter().filter(|need| need.name == GPU && need.count > 0);
        let kind = asked().find_map(|need| need.kind.clone());
        let is_one_kind = asked().all(|need| need.kind.is_none() || need.kind == kind);
        let is_counted_twice = |per| asked().filter(|need| need.per == per).nth(1).is_some();
        if !is_one_kind || [Per::Job, Per::Node, Per::Socket, Per::Task].into_iter().any(is_counted_twice) {
            return None;
        }
        self.require(asked().all(|need| need.kind == kind), || "name the type of GPU in each count, or in none".into());
        let mut gpus = Gpus::default();
        for need in Vec::from_iter(self.gres.extract_if(.., |need| need.name == GPU)) {
            let way = match need.per {
                Per::Job => &mut gpus.total,
                Per::Node | Per::Socket => &mut gpus.per_node,
                Per::Task => &mut gpus.per_task,
            };
            self.require(way.is_none_or(|count| count == need.count), || {
                "--gpus-per-socket times --sockets-per-node is not the GPUs on each node".into()
            });
            *way = (*way).max(Some(need.count));
        }
        Some((kind, gpus))
    }

    /// Leaves one way of counting the GPUs, and turns the others into counts of nodes and tasks.
    fn reconcile(&mut self, gpus: &mut Gpus, sharing: Option<u64>) {
        if let Some((each, sharing)) = gpus.per_task.zip(sharing) {
            let says_the_same = each == 1 && sharing == 1 && gpus.total.or(gpus.per_node).is_none();
            self.require(says_the_same, || "keep one of --gpus-per-task and --ntasks-per-gpu".into());
        }
        if let Some((on_node, sharing)) = self.tasks_per_node.zip(sharing) {
            let fills_gpus =
                gpus.per_node.map_or(on_node % sharing == 0, |gpus| gpus.saturating_mul(sharing) == on_node);
            self.require(fills_gpus, || "keep one of --ntasks-per-node and --ntasks-per-gpu".into());
        }
        if let Some((total, each)) = gpus.total.zip(gpus.per_task) {
            self.require(total % each == 0, || "make --gpus a multiple of --gpus-per-task".into());
            let tasks = *self.tasks.get_or_insert(total.div_ceil(each));
            self.require(tasks.saturating_mul(each) == total, || {
                format!("--gpus={total} is not {tasks} tasks with --gpus-per-task={each}; leave one of the three out")
            });
        }
        if let Some((total, each)) = gpus.total.zip(gpus.per_node) {
            self.require(total % each == 0, || "make --gpus a multiple of the GPUs on each node".into());
            let count = total.div_ceil(each).min(u32::MAX.into()) as u32;
            let is_allowed = self.nodes.is_none_or(|nodes| (nodes.min..=nodes.max).contains(&count))
                && self.tasks.is_none_or(|tasks| tasks >= count.into());
            self.require(is_allowed, || {
                format!(
                    "--gpus={total} with {each} on each node makes {count} nodes, which --nodes or --ntasks rules out"
                )
            });
            if is_allowed {
                self.nodes = Some(NodeCount { min: count, max: count });
            }
        }
        match (*gpus, sharing) {
            (Gpus { per_node: Some(on_node), per_task: Some(each), .. }, _) => {
                self.require(on_node % each == 0, || "make the GPUs on each node a multiple of --gpus-per-task".into());
                let (served, nodes) = (on_node / each, u64::from(self.nodes.map_or(1, |nodes| nodes.min)));
                let on_each = self.tasks.map(|tasks| tasks.div_ceil(nodes.max(1))).or(self.tasks_per_node);
                self.require(on_each.is_none_or(|tasks| tasks >= served), || {
                    format!("the GPUs on each node are for {served} tasks; ask for that many with --ntasks-per-node")
                });
                // With no count of tasks, each node has one, as it would without GPUs.
                if self.tasks.or(self.tasks_per_node).is_some() {
                    self.limit_tasks_per_node(Some((on_node / each).max(1)));
                }
                *gpus = Gpus { per_node: Some(on_node.max(each)), ..Gpus::default() };
            }
            (Gpus { per_node: Some(on_node), .. }, _) => {
                self.limit_tasks_per_node(sharing.map(|each| on_node.saturating_mul(each)));
                gpus.total = None;
            }
            (Gpus { per_task: Some(_), .. }, _) => gpus.total = None,
            (Gpus { total, .. }, Some(sharing)) => *gpus = self.share_gpus(total, sharing),
            _ => {}
        }
    }

    /// `--ntasks-per-gpu` without a count of GPUs for each node or task.
    fn share_gpus(&mut self, total: Option<u64>, sharing: u64) -> Gpus {
        let Some(tasks) = self.tasks.or(total.map(|total| total.saturating_mul(sharing))) else {
            let is_known = self.nodes.is_some_and(|nodes| nodes.min == nodes.max) && self.tasks_per_node.is_none();
            self.require(is_known, || "--ntasks-per-gpu needs --gpus, --ntasks or one count of --nodes".into());
            let tasks = *self.tasks_per_node.get_or_insert(sharing);
            return Gpus { per_node: Some(tasks.div_ceil(sharing)), ..Gpus::default() };
        };
        self.tasks = Some(tasks);
        let needed = tasks.div_ceil(sharing);
        self.require(total.is_some() || tasks < sharing || tasks % sharing == 0, || {
            "make --ntasks a multiple of --ntasks-per-gpu".into()
        });
        self.require(total.is_none_or(|total| total >= needed), || {
            format!("{tasks} tasks with --ntasks-per-gpu={sharing} need {needed} GPUs, which is more than --gpus")
        });
        // The GPUs follow the tasks only if each GPU can have all of its tasks on its own node.
        let can_follow = total.is_none_or(|total| total == needed)
            && self.tasks_per_node.is_none_or(|most| most % sharing == 0)
            && self.nodes.is_none_or(|nodes| u64::from(nodes.min) <= needed);
        if !can_follow {
            return Gpus { total: Some(total.unwrap_or(needed)), ..Gpus::default() };
        }
        self.tasks_per_gpu = sharing;
        Gpus { per_task: Some(1), ..Gpus::default() }
    }

    /// To as many as the node's GPUs serve.
    fn limit_tasks_per_node(&mut self, most: Option<u64>) {
        let Some(most) = most else { return };
        let each = self.tasks_per_node.unwrap_or(most);
        self.require(self.tasks.is_some() || each <= most, || {
            format!("the GPUs on each node serve {most} tasks, and --ntasks-per-node is {each}")
        });
        self.tasks_per_node = Some(each.min(most));
        if let Some((tasks, nodes)) = self.tasks.zip(self.nodes) {
            self.require(tasks <= most.saturating_mul(nodes.max.into()), || {
                format!("the GPUs on each node serve {most} tasks, so {tasks} do not fit on {} nodes", nodes.max)
            });
        }
    }

    fn require(&mut self, holds: bool, fix: impl FnOnce() -> String) {
        if !holds {
            self.contradiction.get_or_insert_with(fix);
        }
    }
}
