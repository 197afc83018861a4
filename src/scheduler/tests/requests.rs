//! Whatever a job is granted satisfies every option that it gave.

use proptest::option::weighted;
use proptest::prelude::*;

use super::*;
use crate::model::{FailureKind, GPU, GresNeed, NodeCount, Per, seeded};

const CLUSTER: &str = "SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=100\nGresTypes=gpu
NodeName=g[1-3] Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=64000 Gres=gpu:a100:4
PartitionName=main Nodes=ALL Default=YES";

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_grant_satisfies_every_count(
        nodes in weighted(0.4, (1..=3u32, 0..=1u32)),
        tasks in weighted(0.4, 1..=12u32),
        per_node in weighted(0.25, 1..=4u32),
        cpus in weighted(0.3, 1..=4u32),
        total_gpus in weighted(0.3, 1..=8u64),
        node_gpus in weighted(0.3, 1..=4u64),
        task_gpus in weighted(0.3, 1..=2u64),
        sharing in weighted(0.2, 1..=3u32),
        is_typed in prop::array::uniform3(prop::bool::weighted(0.2)),
    ) {
        let (mut rig, mut new) = (Rig::new(CLUSTER, ""), job(""));
        let needs = &mut new.spec.needs;
        needs.nodes = nodes.map(|(min, more)| NodeCount { min, max: min + more });
        (needs.tasks, needs.tasks_per_node, needs.cpus_per_task, needs.tasks_per_gpu) = (tasks, per_node, cpus, sharing);
        for ((per, count), is_typed) in [(Per::Job, total_gpus), (Per::Node, node_gpus), (Per::Task, task_gpus)].into_iter().zip(is_typed) {
            needs.gres.extend(count.map(|count| GresNeed { name: GPU.into(), kind: is_typed.then(|| "a100".into()), count, per }));
        }
        let id = match rig.enqueue(1, new) {
            Ok(id) => id,
            Err(failure) => {
                prop_assert!(matches!(failure.kind, FailureKind::BadGres | FailureKind::NeverFits), "{failure:?}");
                return Ok(());
            }
        };
        rig.settle();
        let grants = &rig.record(id).run().expect("what is taken runs on an empty cluster").nodes;
        let all_tasks: u32 = grants.iter().map(|grant| grant.tasks).sum();
        let all_gpus: u64 = grants.iter().map(|grant| grant.gres_count(GPU)).sum();
        prop_assert!(nodes.is_none_or(|(min, more)| (min..=min + more).contains(&(grants.len() as u32))));
        prop_assert!(tasks.is_none_or(|tasks| tasks == all_tasks));
        prop_assert!(total_gpus.is_none_or(|gpus| gpus == all_gpus));
        prop_assert!(sharing.is_none_or(|each| all_gpus * u64::from(each) >= all_tasks.into()));
        for grant in grants {
            let (own, gpus) = (u64::from(grant.tasks), grant.gres_count(GPU));
            prop_assert!(own >= 1 && grant.cpus.len() >= own * u64::from(cpus.unwrap_or(1)));
            prop_assert!(per_node.is_none_or(|most| grant.tasks <= most));
            prop_assert!(node_gpus.is_none_or(|each| each == gpus));
            prop_assert!(task_gpus.is_none_or(|each| gpus == own * each || (node_gpus.is_some() && gpus > own * each)));
        }
    }
}
