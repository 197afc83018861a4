//! Fills a store with ended jobs, for `tests/bench/growth`.

use std::path::Path;

use crate::model::edits::NewJob;
use crate::model::{JobId, Timestamp};
use crate::scheduler::rig::{Rig, job};
use crate::store::Store;

const CLUSTER: &str =
    "DefMemPerCPU=100\nNodeName=n1 CPUs=256 RealMemory=128000\nPartitionName=main Nodes=ALL Default=YES";
const BATCH: u32 = 256;

/// The jobs end over the ten days before yesterday, with names and paths of the usual length.
pub fn fill(directory: &Path, jobs: u32) -> anyhow::Result<String> {
    let store = Store::open(directory)?;
    let mut rig = Rig::new(CLUSTER, "");
    let first = Timestamp::from(std::time::SystemTime::now()) - 11 * 24 * 3600;
    for done in (0..jobs).step_by(BATCH as usize) {
        rig.scheduler.set_time(first + i64::from(done) * 10 * 24 * 3600 / i64::from(jobs));
        let numbers = done..jobs.min(done + BATCH);
        let ids: Vec<JobId> =
            numbers.map(|number| rig.enqueue(1 + number % 50, typical(number))).collect::<Result<_, _>>()?;
        rig.scheduler.pass();
        for id in ids {
            rig.exit(id, 0);
        }
        store.commit(&rig.scheduler.take_output().0, &[])?;
    }
    Ok(format!("{jobs} jobs in {}", directory.display()))
}

fn typical(number: u32) -> NewJob {
    let mut job = job(&format!("minutes=60 name=align-sample-{number}"));
    let (files, origin) = (std::sync::Arc::make_mut(&mut job.spec.files), &mut job.spec.origin);
    files.work_dir = b"/home/someone/projects/alignment".to_vec().into();
    files.stdout = Some(b"logs/%x-%j.out".to_vec().into());
    origin.command = b"/home/someone/projects/alignment/align.sh".to_vec().into();
    origin.line = format!("sbatch -t 60 -J align-sample-{number} align.sh").into_bytes().into();
    job
}
