use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::engine::{Command, Operation, Script};
use crate::model::JobId;
use crate::model::edits::{JobAction, JobFilter};
use crate::protocol::requests::ActOnJobs;
use crate::scheduler::Saved;
use crate::scheduler::rig::{job, user};
use crate::store::Blob;

#[tokio::test]
async fn a_script_is_deleted_once_no_job_can_run_it_again() {
    let directory = tempfile::tempdir().unwrap();
    let key = directory.path().join("cluster.key");
    std::fs::write(&key, Vec::from_iter(0..64)).unwrap();
    std::fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
    let text = "MinJobAge=300\nNodeName=n1\nPartitionName=main Nodes=ALL Default=YES";
    let config = Arc::new(config::from_text(text, "").unwrap().config);
    let engine = Engine::new(config, Arc::default(), Saved::default(), driver::time());
    let (store, (inbox, inputs)) = (Store::open(directory.path()).unwrap(), std::sync::mpsc::channel());
    let shared = Arc::new(Shared::new(&engine, store.into(), inbox, Trust::load(&key).unwrap(), key));
    let courier = courier::spawn(shared.clone()).unwrap();
    let driver = Driver::new(engine, shared.clone(), tokio::runtime::Handle::current(), courier);
    let driver = std::thread::spawn(|| driver.run(inputs));

    let perform = async |operation| shared.perform(Command::new(Arc::new(user(1)), operation)).await.unwrap();
    let blob = |name: &str| Blob::new(name.into());
    for (token, text) in (1..).zip(["waits", "ends"]) {
        let script = Some(Script { text: blob(text), context: blob("of both") });
        perform(Operation::Submit { token, job: Box::new(job("")), script }).await;
    }
    let filter = JobFilter { jobs: vec![JobId(2).into()], ..JobFilter::default() };
    perform(Operation::Act(Box::new(ActOnJobs { token: 3, filter, action: JobAction::Cancel }))).await;

    let stored = || ["waits", "ends", "of both"].map(|name| shared.store.blob(blob(name).id).unwrap().is_some());
    assert_eq!(housekeeping::sweep(&shared, now()).await, Ok(true));
    assert_eq!(stored(), [true, true, true]);
    assert_eq!(housekeeping::sweep(&shared, now() + 400).await, Ok(false));
    assert_eq!(stored(), [true, false, true]);

    shared.tell_loop(Input::Stop);
    driver.join().unwrap();
}
