//! A random slurm.conf, and the edits that its administrator makes to it under running jobs.

use std::sync::Arc;

use super::dice::Dice;
use crate::config::{self, Config, ConfigError};

pub const REQUEUE_EXIT: u8 = 7;
pub const LICENSES: u32 = 3;

/// A node's `Gres=`, and its lines of gres.conf. The first is what the nodes really have.
const GPUS: [(&str, &[&str]); 7] = [
    ("gpu:a:2", &["Type=a File=/dev/nvidia[0-1]"]),
    ("gpu:b:2", &["Type=b File=/dev/nvidia[0-1]"]),
    ("gpu:2", &["File=/dev/nvidia[0-1]"]),
    ("gpu:a:1,gpu:b:1", &["Type=a File=/dev/nvidia0", "Type=b File=/dev/nvidia1"]),
    ("gpu:b:1,gpu:a:1", &["Type=b File=/dev/nvidia1", "Type=a File=/dev/nvidia0"]),
    ("gpu:a:1", &["Type=a File=/dev/nvidia0"]),
    ("gpu:a:1", &["Type=a File=/dev/nvidia1"]),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    /// The lines that are never edited.
    policy: String,
    last_node: u32,
    edits: Edits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Edits {
    /// A position in `GPUS`.
    gpus: usize,
    licenses_gone: u32,
    has_less_memory: bool,
    has_fewer_cpus: bool,
    lacks_partition: bool,
}

impl Site {
    pub fn new(dice: &mut Dice, saves_power: bool) -> Self {
        let preemption = match dice.pick(&["", "REQUEUE", "CANCEL", "SUSPEND,GANG"]) {
            "" => String::new(),
            mode => format!("PreemptType=preempt/{}\nPreemptMode={mode}", dice.pick(&["partition_prio", "qos"])),
        };
        let order = dice.pick(&["shortest", "responsive"]);
        let order =
            format!("SchedulerParameters=max_reservation=1,backfill_order={order},gpu_idle_warn=1,gpu_idle_end=2");
        let optional = [
            "PriorityType=priority/multifactor\nPriorityWeightAge=100\nPriorityWeightFairshare=1000",
            "AccountingStorageEnforce=limits",
            "PrologSlurmctld=/bin/true",
            "DependencyParameters=kill_invalid_depend",
            &order,
        ];
        let optional: Vec<_> = optional
            .into_iter()
            .filter(|_| dice.one_in(2))
            .chain(saves_power.then_some(super::power::SETTINGS))
            .collect();
        let labels = dice.rarely(6, &["MCSPlugin=mcs/user\nMCSParameters=enforced,select"]).unwrap_or("");
        let (unit, grace) = (dice.pick(&["Core", "CPU"]), dice.pick(&[0, 20]));
        let (requeue, most_jobs) = (dice.pick(&["RequeueExit", "RequeueExitHold"]), dice.pick(&[8, 1000, 1000]));
        let policy = format!(
            "ClusterName=faults\nSlurmdTimeout=60\nMinJobAge=300\n{requeue}={REQUEUE_EXIT}\nMaxJobCount={most_jobs}\n\
             SelectType=select/cons_tres\nSelectTypeParameters=CR_{unit}_Memory\nDefMemPerCPU=100\nGresTypes=gpu,shard\n\
             AccountingStorageTRES=gres/gpu\n{preemption}\n{labels}\n{}\n\
             PartitionName=low Nodes=ALL Default=YES GraceTime={grace}",
            optional.join("\n")
        );
        Self { policy, last_node: dice.between(2, 4), edits: Edits::default() }
    }

    /// Renames, removes or shrinks something, or brings it back.
    pub fn edit(&mut self, dice: &mut Dice) {
        match dice.below(8) {
            0 => self.edits.licenses_gone = dice.between(0, LICENSES),
            1 => self.edits.has_less_memory ^= true,
            2 => self.edits.has_fewer_cpus ^= true,
            3 => self.edits.lacks_partition ^= true,
            _ => self.edits.gpus = dice.below(GPUS.len()),
        }
    }

    pub fn undo_edits(&mut self) {
        self.edits = Edits::default();
    }

    pub fn config(&self) -> Result<Arc<Config>, ConfigError> {
        let Edits { gpus, licenses_gone, has_less_memory, has_fewer_cpus, lacks_partition } = self.edits;
        let ((gres, devices), nodes) = (GPUS[gpus], format!("NodeName=n[2-{}]", self.last_node));
        let (cpus, memory) = (if has_fewer_cpus { 2 } else { 4 }, if has_less_memory { 600 } else { 1000 });
        let mut lines = vec![
            self.policy.clone(),
            format!("NodeName=n1 CPUs={cpus} RealMemory={memory}"),
            format!("{nodes} CPUs={cpus} ThreadsPerCore=2 RealMemory={memory} Gres={gres},shard:4 Features=cards"),
        ];
        if licenses_gone < LICENSES {
            lines.push(format!("Licenses=tool:{}", LICENSES - licenses_gone));
        }
        if !lacks_partition {
            lines.push("PartitionName=high Nodes=ALL PriorityTier=2".into());
        }
        let devices: Vec<_> = devices.iter().map(|line| format!("{nodes} Name=gpu {line}")).collect();
        Ok(Arc::new(config::from_text(&lines.join("\n"), &devices.join("\n"))?.config))
    }
}
