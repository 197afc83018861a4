use super::attendants::LONGEST_ABSENCE;
use super::*;
use crate::model::edits::{JobAction, JobFilter, NewJob};
use crate::model::{Job, JobId, JobRef, JobState};
use crate::protocol::requests::ActOnJobs;
use crate::scheduler::rig::{job, user};
use crate::store::Store;

/// An engine without nodes, on a real store.
struct Bench {
    engine: Engine,
    store: Store,
    time: Time,
    tokens: u64,
    _directory: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let text = "NodeName=n1\nPartitionName=main Nodes=ALL Default=YES";
        let config = Arc::new(crate::config::from_text(text, "").unwrap().config);
        let time = Time { wall: Duration::from_secs(1_700_000_000), monotonic: Duration::ZERO };
        let (engine, directory) =
            (Engine::new(config, Arc::default(), Saved::default(), time), tempfile::tempdir().unwrap());
        Self { engine, store: Store::open(directory.path()).unwrap(), time, tokens: 0, _directory: directory }
    }

    fn submission(&mut self, job: NewJob) -> Box<Command> {
        self.tokens += 1;
        Command::new(Arc::new(user(1)), Operation::Submit { token: self.tokens, job: Box::new(job), script: None })
    }

    fn action(&mut self, id: u32, tasks: Option<std::ops::Range<u32>>, action: JobAction) -> Box<Command> {
        self.tokens += 1;
        let jobs = vec![JobRef { id: JobId(id), tasks: tasks.map(FromIterator::from_iter), offset: None }];
        let asked = ActOnJobs { token: self.tokens, filter: JobFilter { jobs, ..JobFilter::default() }, action };
        Command::new(Arc::new(user(1)), Operation::Act(Box::new(asked)))
    }

    fn fetch(&self, command: &mut Command) {
        let references = command.operation.history_wanted(self.engine.scheduler().state());
        let jobs = self.store.recall(&references).unwrap();
        command.history = Some(History { lease: self.engine.lease(), references, jobs });
    }

    fn answers(&mut self) -> Vec<Result<Reply, Failure>> {
        let answer = |output| if let Output::Answer(_, result) = output { Some(result) } else { None };
        self.engine.take_outputs().into_iter().filter_map(answer).collect()
    }

    /// Returns the blobs that the commit removes.
    fn commit(&mut self) -> Vec<BlobId> {
        let Some(commit) = self.engine.pass() else { return Vec::new() };
        self.store.commit(&commit.changes, &commit.blobs).unwrap();
        self.engine.stored(commit.number).unwrap();
        commit.unused_blobs
    }

    fn perform(&mut self, command: Box<Command>) -> Result<Reply, Failure> {
        self.engine.apply(Event::Command(CommandId(0), command));
        self.commit();
        self.answers().pop().unwrap()
    }

    fn submit(&mut self, job: NewJob) -> JobId {
        let command = self.submission(job);
        let Ok(Reply::Submitted(submitted)) = self.perform(command) else { panic!("the job is refused") };
        submitted.id
    }

    fn cancel(&mut self, id: u32, tasks: Option<std::ops::Range<u32>>) {
        let command = self.action(id, tasks, JobAction::Cancel);
        assert!(matches!(self.perform(command), Ok(Reply::Acted(failures)) if failures.is_empty()));
    }

    fn wait(&mut self, time: Duration) {
        self.time = Time { wall: self.time.wall + time, monotonic: self.time.monotonic + time };
        self.engine.set_time(self.time);
        if self.engine.is_recovery_due() {
            self.engine.recover(self.store.load(self.time.timestamp()).unwrap());
        }
        self.commit();
    }

    fn live(&self, id: u32) -> Option<&Arc<Job>> {
        self.engine.scheduler().state().job(JobId(id))
    }

    fn ended_as(&self, id: JobId) -> Option<JobState> {
        self.store.recall(&[id.into()]).unwrap().last().map(Job::state)
    }
}

fn attended() -> NewJob {
    let mut job = job("");
    job.spec.kind = JobKind::Attended;
    job
}

#[test]
fn an_answer_waits_for_its_commit_and_one_commit_serves_a_batch() {
    let mut bench = Bench::new();
    for id in 0..3 {
        let command = bench.submission(job(""));
        bench.engine.apply(Event::Command(CommandId(id), command));
    }
    let commit = bench.engine.pass().unwrap();
    assert_eq!((commit.changes.jobs.len(), bench.answers().len()), (3, 0));
    assert_eq!(bench.engine.stored(commit.number).unwrap().state.jobs().count(), 3);
    assert_eq!(bench.answers().len(), 3);
}

#[test]
fn a_failed_commit_refuses_its_commands_and_leaves_nothing_behind() {
    let (mut bench, full) = (Bench::new(), Failure::other("full"));
    let command = bench.submission(job(""));
    bench.engine.apply(Event::Command(CommandId(0), command));
    bench.engine.pass().unwrap();
    bench.engine.break_down(Breakdown::Store(full.clone()));
    assert_eq!(bench.answers().pop().unwrap().unwrap_err(), full);
    let command = bench.submission(job(""));
    assert_eq!(bench.perform(command).unwrap_err(), full);

    assert_eq!(bench.engine.sleep_limit(bench.time), Some(STORE_RETRY));
    bench.wait(STORE_RETRY);
    assert_eq!(bench.submit(job("")), JobId(1));
}

#[test]
fn a_command_that_panics_fails_alone_and_leaves_nothing_behind() {
    let mut bench = Bench::new();
    bench.submit(job(""));
    let command = bench.submission(job(""));
    bench.engine.apply(Event::Command(CommandId(1), command));
    bench.engine.answer_with(CommandId(2), |engine| {
        engine.scheduler.take_job_id();
        panic!("a planted bug")
    });
    assert!(bench.engine.pass().is_none());
    let refusals: Vec<_> = bench.answers().into_iter().map(Result::unwrap_err).collect();
    assert_eq!(refusals, [Breakdown::Panic.refusal(), bug()]);

    bench.wait(Duration::ZERO);
    assert_eq!(bench.submit(job("")), JobId(2));
}

#[test]
fn a_parent_that_ends_before_its_child_enters_is_fetched_again() {
    let mut bench = Bench::new();
    bench.submit(job(""));
    let mut child = bench.submission(job("after=afterany:1"));
    bench.fetch(&mut child);
    bench.cancel(1, None);
    let Ok(Reply::FetchAgain(mut child)) = bench.perform(child) else { panic!("it is taken without its history") };
    bench.fetch(&mut child);
    bench.perform(child).unwrap();
    assert!(bench.live(2).unwrap().dependency.is_met());
}

#[test]
fn tasks_that_end_after_history_is_read_are_not_missed() {
    let mut bench = Bench::new();
    bench.submit(job("array=0-3"));
    let mut child = bench.submission(job("after=afterok:1"));
    bench.fetch(&mut child);
    assert_eq!(child.history.as_ref().unwrap().jobs.len(), 0);
    bench.cancel(1, None);
    bench.submit(job(""));
    let Ok(Reply::Submitted(child)) = bench.perform(child) else { panic!("its parent is not found") };
    assert!(bench.live(child.id.0).unwrap().dependency.is_hopeless());
}

#[test]
fn history_that_was_read_before_a_recovery_is_not_trusted() {
    let mut bench = Bench::new();
    bench.submit(job("array=0-3"));
    let mut child = bench.submission(job("after=afterok:1"));
    bench.fetch(&mut child);
    bench.engine.break_down(Breakdown::Panic);
    bench.wait(Duration::ZERO);
    assert!(matches!(bench.perform(child), Ok(Reply::FetchAgain(_))));
}

#[test]
fn depending_on_one_task_asks_history_for_that_task() {
    let mut bench = Bench::new();
    let child = bench.submission(job("after=afterok:1_7:1_9"));
    let task = |task| JobRef { id: JobId(1), tasks: Some(FromIterator::from_iter([task])), offset: None };
    assert_eq!(child.operation.history_named(), [task(7), task(9)]);
}

#[test]
fn a_blob_that_comes_into_use_during_a_sweep_is_kept() {
    let mut bench = Bench::new();
    let blob = |name: &str| Blob::new(name.into());
    let sweep = Operation::RemoveBlobs(bench.engine.lease(), ["live", "ended", "unused"].map(|it| blob(it).id).into());
    for name in ["live", "ended"] {
        let mut command = bench.submission(job(""));
        let Operation::Submit { script, .. } = &mut command.operation else { unreachable!() };
        *script = Some(Script { text: blob(name), context: blob("context") });
        bench.perform(command).unwrap();
    }
    bench.cancel(2, None);
    bench.engine.apply(Event::Command(CommandId(0), Command::new(Arc::new(user(0)), sweep)));
    assert_eq!(bench.commit(), [blob("unused").id]);
}

#[test]
fn an_allocation_ends_when_its_attendant_leaves_or_stays_away() {
    let mut bench = Bench::new();
    let [left, cut_off, back, never_came] = [(); 4].map(|()| bench.submit(attended()));
    for event in [
        Event::AttendantArrived(left),
        Event::AttendantLeft(left),
        Event::AttendantArrived(cut_off),
        Event::AttendantCutOff(cut_off),
        Event::AttendantArrived(back),
        Event::AttendantCutOff(back),
        Event::AttendantArrived(back),
    ] {
        bench.engine.apply(event);
    }
    let ended = |bench: &Bench| [left, cut_off, back, never_came].map(|id| bench.ended_as(id).is_some());
    bench.wait(LONGEST_ABSENCE - Duration::from_secs(1));
    assert_eq!(ended(&bench), [true, false, false, false]);
    bench.wait(Duration::from_secs(1));
    assert_eq!(ended(&bench), [true, true, false, true]);
}

#[test]
fn how_an_allocation_ended_outlives_a_full_disk() {
    let mut bench = Bench::new();
    bench.engine.apply(Event::Connected {
        link: LinkId(0),
        welcome: Box::new(welcome(bench.engine.scheduler().state(), "n1").unwrap()),
        registration: Box::new(crate::model::link::Registration {
            hardware: crate::model::Hardware { cpus: 1, memory_mb: 1, ..Default::default() },
            ..Default::default()
        }),
    });
    let id = bench.submit(attended());
    bench.engine.apply(Event::AttendantArrived(id));
    bench.engine.break_down(Breakdown::Store(Failure::other("full")));
    let exit = crate::model::Exit { signal: 0, code: 3 };
    let farewell = bench.action(id.0, None, JobAction::Complete(exit));
    assert!(bench.perform(farewell).is_err());
    bench.engine.apply(Event::AttendantLeft(id));
    bench.wait(STORE_RETRY);
    assert_eq!(bench.live(id.0).map(|job| (job.recorded_state(), job.exit())), Some((JobState::Failed, exit)));
    assert!(bench.engine.farewells.is_empty());
}
