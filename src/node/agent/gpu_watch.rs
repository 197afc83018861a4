//! Keeps watch over the node's devices: has them read, tells the controller which are unfit, and each shepherd how its
//! own are used.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::gpu_reader::GpuReader;
use super::gpu_state::{DriverState, FIRST_PAUSE};
use super::node::Node;
use super::strays;
use crate::model::link::Report;
use crate::model::{Attempt, GpuFault};
use crate::node::gpus::{self, Reading, Roll, Survey, Verdict};
use crate::node::host::duration;
use crate::node::messages::{GpuReadings, ToShepherd};

/// The driver keeps samples of about sixteen seconds, so none is missed.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How often a node with a device missing looks for it again.
const SEARCH_PAUSE: Duration = Duration::from_secs(2);
/// However many jobs end.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// How often a driver that had nothing to read is asked again.
const DORMANT_PAUSE: Duration = Duration::from_secs(60);
/// A driver that is silent for so long drains the node, until it answers.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long a registration waits for the first answer, which spares a second registration.
const FIRST_ANSWER: Duration = Duration::from_secs(2);

/// After the node's line has changed. The verdict is up to date when this returns.
pub async fn reconsider(node: &Node) {
    let answered = node.gpus.answered.notified();
    node.gpus.look_due.notify_one();
    let is_awaited = *node.gpus.driver.borrow() == DriverState::default() && gpus::are_expected(&node.host().node);
    if is_awaited {
        let _ = timeout(FIRST_ANSWER, answered).await;
    }
    judge(node);
}

pub async fn watch_for_ever(node: Rc<Node>) {
    let watch = &node.gpus;
    let (mut reader, mut dormant_until) = (None, Instant::now());
    watch.saved.replace(Roll::load(node.host().spool.directory()));
    watch.roll.replace(watch.saved.borrow().clone());
    loop {
        let (host, waiting) = (node.host(), watch.waiting.take());
        let is_troubled = !watch.verdict.borrow().problems.is_empty();
        let mut survey = Survey::default();
        if !gpus::are_expected(&host.node) {
            reader = None;
            watch.driver.take();
        } else if reader.is_some() || is_troubled || Instant::now() >= dormant_until || !watch.has_answer() {
            survey = look(&node, &mut reader).await;
            watch.roll.borrow_mut().update(&survey);
            // A new reader loads the library anew, which is what a driver that was upgraded or loaded late needs.
            if survey.readings.is_empty() && survey.counted == 0 {
                (reader, dormant_until) = (None, Instant::now() + DORMANT_PAUSE);
            }
            watch.strays.replace(strays::find(&node, &mut survey.readings));
        }
        judge(&node);
        watch.answered.notify_waiters();
        tell_shepherds(&node, &watch.roll.borrow(), &survey, &waiting);

        sleep(SHORTEST_PAUSE).await;
        tokio::select! {
            () = pause(&node) => {}
            () = watch.look_due.notified() => {}
            () = watch.forgiven.notified() => (reader, dormant_until) = (None, Instant::now()),
        }
    }
}

async fn pause(node: &Node) {
    let watch = &node.gpus;
    let usual = node.host().settings.sample_interval.map_or(LONGEST_PAUSE, duration).min(LONGEST_PAUSE);
    let longest = if watch.verdict.borrow().problems.is_empty() { usual } else { usual.min(SEARCH_PAUSE) };
    let mut due = Instant::now() + watch.pause.get().max(FIRST_PAUSE).min(longest) - SHORTEST_PAUSE;
    watch.pause.set((watch.pause.get().max(FIRST_PAUSE) * 2).min(LONGEST_PAUSE));
    loop {
        tokio::select! {
            () = sleep_until(due) => return,
            () = watch.job_started.notified() => due = due.min(Instant::now() + FIRST_PAUSE),
        }
    }
}

/// Returns once the driver has answered, or has failed.
async fn look(node: &Node, reader: &mut Option<GpuReader>) -> Survey {
    let ask = async {
        let mut running = reader.take().map_or_else(GpuReader::start, Ok)?;
        let survey = running.look().await?;
        *reader = Some(running);
        std::io::Result::Ok(survey)
    };
    // No second reader is started beside one that hangs: it would hang too, and they would pile up.
    let complain = async {
        sleep(PATIENCE).await;
        let problem = format!("the GPU driver has not answered for {} seconds", PATIENCE.as_secs());
        node.gpus.driver.borrow_mut().problem = Some(problem);
        judge(node);
        std::future::pending().await
    };
    let failed = |cause| Survey { failure: Some(format!("its reader has ended: {cause}")), ..Survey::default() };
    let survey = tokio::select! {
        answer = ask => answer.unwrap_or_else(failed),
        never = complain => never,
    };
    let mut driver = node.gpus.driver.borrow_mut();
    driver.has_answered |= survey.failure.is_none();
    driver.problem = survey.failure.as_ref().map(|failure| format!("the GPU driver cannot be asked: {failure}"));
    survey
}

/// Shepherds must find in the spool the positions that the controller is told of.
fn seat_and_save(node: &Node) {
    let (watch, host) = (&node.gpus, node.host());
    let (mut roll, spool) = (watch.roll.borrow_mut(), host.spool.directory());
    if watch.has_answer() && !roll.is_empty() {
        roll.seat(&host.node, &Vec::from_iter(node.gpu_holders().into_iter().flat_map(|(_, keys)| keys)));
    }
    if *roll != *watch.saved.borrow() {
        match roll.save(spool) {
            Ok(()) => watch.saved.borrow_mut().clone_from(&roll),
            Err(error) => tracing::warn!("cannot note the GPUs in {}: {error}", spool.display()),
        }
    }
}

/// Works the verdict out anew, and has the controller told if it has changed.
fn judge(node: &Node) {
    seat_and_save(node);
    let (watch, host) = (&node.gpus, node.host());
    let (roll, driver) = (watch.roll.borrow(), watch.driver.borrow());
    let mut verdict = gpus::judge(&host.node, &roll);
    if !driver.has_answered && gpus::are_expected(&host.node) {
        let fault = |gpu| GpuFault { gpu, cause: "waits for its driver to answer".into(), is_damage: false };
        verdict = Verdict { faults: (0..host.gpus.len() as u32).map(fault).collect(), ..Verdict::default() };
    }
    verdict.problems.splice(0..0, driver.problem.clone());
    for (gpu, unit) in (0..).zip(roll.locate(&host.node)).filter(|_| !host.settings.allows_gpu_strays) {
        let strays = watch.strays.borrow();
        let stray = strays.iter().find(|(key, _)| unit.is_some_and(|unit| unit.key() == Some(key)));
        if let Some((_, cause)) = stray.filter(|_| verdict.faults.iter().all(|fault| fault.gpu != gpu)) {
            verdict.faults.push(GpuFault { gpu, cause: cause.into(), is_damage: false });
        }
    }
    verdict.faults.sort_by_key(|fault| fault.gpu);

    let old = watch.verdict.replace(verdict.clone());
    let news = verdict.problems.iter().chain(&verdict.warnings);
    news.filter(|new| !old.problems.contains(new) && !old.warnings.contains(new))
        .for_each(|new| tracing::warn!("{new}"));
    verdict.faults.iter().filter(|new| !old.faults.contains(new)).for_each(|fault| tracing::warn!("{fault}"));
    if (&old.detected, &old.problems, &old.warnings) != (&verdict.detected, &verdict.problems, &verdict.warnings) {
        // Cards come back only with the registration, which may also say that the node is not as its line has it.
        if verdict.faults.iter().any(|fault| !old.faults.contains(fault)) {
            node.report(Report::GpuFaults(verdict.faults));
        }
        node.register_again();
    } else if old.faults != verdict.faults {
        node.report(Report::GpuFaults(verdict.faults));
    }
}

fn tell_shepherds(node: &Node, roll: &Roll, survey: &Survey, waiting: &BTreeSet<Attempt>) {
    let holders = node.gpu_holders();
    let units = if holders.is_empty() { Vec::new() } else { roll.locate(&node.host().node) };
    for (attempt, keys) in holders {
        let read = |key| {
            let reading = survey.readings.iter().find(|reading| reading.key == key).cloned();
            let damage = units.iter().flatten().find(|unit| unit.key() == Some(&key)).and_then(|unit| unit.damage());
            Reading { key, damage: damage.map(Into::into), ..reading.unwrap_or_default() }
        };
        let readings = keys.into_iter().map(read).collect();
        let message = GpuReadings { readings, span_ms: survey.span_ms, is_last: waiting.contains(&attempt) };
        node.tell(attempt, ToShepherd::GpuReadings(message));
    }
}
