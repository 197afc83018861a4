use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::controller::shared::bug;
use crate::model::FailureKind;
use crate::protocol::tls::Trust;
use crate::scheduler::rig::{job, user};
use crate::scheduler::{Saved, Submission};
use crate::store::Store;

fn submit(engine: &mut Engine, token: u64) -> Result<JobId, Failure> {
    engine.scheduler.submit(&user(1), Submission { token, job: job(""), payload: None }, &[])
}

#[tokio::test]
async fn an_event_that_panics_leaves_nothing_behind_and_the_loop_goes_on() {
    let directory = tempfile::tempdir().unwrap();
    let key = directory.path().join("cluster.key");
    std::fs::write(&key, Vec::from_iter(0..64)).unwrap();
    std::fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
    let text = "NodeName=n1\nPartitionName=main Nodes=ALL Default=YES";
    let config = Arc::new(crate::config::from_text(text, "").unwrap().config);
    let scheduler = Scheduler::restore(config.clone(), Saved::default(), now());
    let (store, (inbox, work)) = (Store::open(directory.path()).unwrap(), std::sync::mpsc::channel());
    let snapshot = Snapshot::of(&scheduler, Arc::default());
    let shared = Arc::new(Shared::new(snapshot, store, inbox, Trust::load(&key).unwrap(), key));
    let engine = Engine::new(scheduler, config, shared.clone(), tokio::runtime::Handle::current());
    let engine = std::thread::spawn(|| engine.run(work));

    assert_eq!(shared.change(|engine| submit(engine, 1)).await, Ok(JobId(1)));
    let halfway = shared.change(|engine| submit(engine, 2).map(|_| -> JobId { panic!("a planted bug") }));
    assert_eq!(halfway.await, Err(bug()));
    let mut next = shared.change(|engine| submit(engine, 3)).await;
    if next.as_ref().is_err_and(|failure| failure.kind == FailureKind::Unreachable) {
        // It came in the same batch.
        next = shared.change(|engine| submit(engine, 3)).await;
    }
    assert_eq!(next, Ok(JobId(2)));
    assert_eq!(shared.store.load(now()).unwrap().jobs.len(), 2);

    shared.post(Engine::stop);
    engine.join().unwrap();
}
