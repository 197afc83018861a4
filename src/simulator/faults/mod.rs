//! A whole cluster under faults, decided by one seed.
//!
//! The engine, the scheduler, the accounts, the encoding and the store are the real ones. The agents and their
//! connections are models. A storm of commands and faults is followed by a calm, in which every job has to end.

mod controller;
pub mod dice;
mod disk;
mod impositions;
mod node;
mod power;
mod site;
mod storage;
mod succession;
#[cfg(test)]
mod tests;
mod witness;
mod workload;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow, bail};

use self::controller::Fate;
use self::workload::{Request, Users};
use self::world::World;

const STORM_STEPS: usize = 240;
/// In seconds: many times what all the jobs of a storm take one after another.
const LONGEST_CALM: i64 = 100_000;
/// The real store takes ten times as long as all the rest, so only one seed in so many has it.
const STORE_ODDS: u64 = 20;

/// A mistake that is made on purpose, to show that the checks notice it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bug {
    AnswersBeforeCommit,
    ActsBeforeCommit,
    DiskIgnoresSyncs,
    CacheIsTrusted,
    OwnerPassesForRoot,
    CardsAreMistaken,
    UsageIsNotStored,
    RetryTakesNewToken,
    RebootGoesUnnoticed,
    NodeHidesWhatItHolds,
    NodeReportsOnlyOnce,
    AgentIgnoresTerms,
}

#[derive(Clone, Copy, Default)]
struct Options {
    uses_store: bool,
    keeps_diary: bool,
    bug: Option<Bug>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Tally {
    faults: usize,
    jobs: usize,
    starts: usize,
    /// Orders that were still on their way when another controller took over.
    overtaken: usize,
}

/// Runs the seeds, and names each that breaks a promise. A single seed also tells all that happened.
pub fn run(seeds: std::ops::Range<u64>) -> Result<String> {
    let (mut total, mut failures, count) = (Tally::default(), Vec::new(), seeds.clone().count());
    for seed in seeds {
        let options = Options { uses_store: seed % STORE_ODDS == 0, keeps_diary: count == 1, bug: None };
        match simulate(seed, options) {
            Ok(Tally { faults, jobs, starts, overtaken }) => {
                total.faults += faults;
                total.jobs += jobs;
                total.starts += starts;
                total.overtaken += overtaken;
            }
            Err(failure) => failures.push(format!("{failure:#}")),
        }
    }
    if !failures.is_empty() {
        bail!("{} of {count} seeds fail:\n{}", failures.len(), failures[..failures.len().min(40)].join("\n"));
    }
    let Tally { faults, jobs, starts, overtaken } = total;
    Ok(format!(
        "{count} seeds pass: {faults} faults, {jobs} jobs and tasks acknowledged, {starts} starts on nodes, \
         {overtaken} orders in flight at a change of leader"
    ))
}

fn simulate(seed: u64, options: Options) -> Result<Tally> {
    let mut world = World::new(seed, options)?;
    let faults = catch_unwind(AssertUnwindSafe(|| world.storm().and_then(|faults| world.calm().map(|()| faults))));
    match faults.unwrap_or_else(|_| Err(anyhow!("a panic"))) {
        Ok(faults) => Ok(Tally {
            faults,
            jobs: world.witness.acknowledged(),
            starts: world.witness.starts(),
            overtaken: world.orders_overtaken,
        }),
        Err(failure) => {
            world.diary.push(format!("seed {seed}: {failure:#}"));
            bail!(world.diary.join("\n"))
        }
    }
}

impl World {
    /// Returns how many faults it brought.
    fn storm(&mut self) -> Result<usize> {
        self.ask_as_root(workload::enrolment());
        self.settle(0)?;
        let (fault_odds, delay_odds) = (self.dice.pick(&[6, 15, 40]), self.dice.pick(&[2, 4, 20]));
        let mut faults = 0;
        for _ in 0..STORM_STEPS {
            let (node, now) = (self.dice.below(self.nodes.len()), self.now());
            match self.dice.below(20) {
                _ if self.dice.one_in(fault_odds) => faults += self.strike(node, delay_odds).map(|()| 1)?,
                _ if self.config.power.is_on() && self.dice.one_in(25) => self.meddle(node),
                0..4 => {
                    let command = Users { dice: &mut self.dice, state: &self.published, now }.command();
                    self.ask(command);
                }
                4..6 => {
                    let seconds = self.dice.pick(&[0, 1, 1, 5, 15, 70]);
                    self.pass_time(seconds);
                }
                6 if self.dice.one_in(10) => self.lose_attendant(),
                6..8 if self.controller.is_none() => self.revive_controller()?,
                6..12 => self.run_controller(Fate::Fine, delay_odds)?,
                _ => {
                    let most = self.dice.pick(&[1, 2, 100]);
                    self.run_agent(node, most)?;
                }
            }
        }
        Ok(faults)
    }

    fn strike(&mut self, node: usize, delay_odds: usize) -> Result<()> {
        let (name, absence) = (self.nodes[node].name().clone(), self.dice.pick(&[0, 0, 10, 200]));
        match self.dice.below(15) {
            13.. => return self.change_leader(delay_odds),
            0 => return self.run_controller(Fate::DiesBeforeCommit, delay_odds),
            1 => return self.run_controller(Fate::CommitFails, delay_odds),
            2 => return self.run_controller(Fate::DiesAfterCommit, delay_odds),
            3 | 4 => {
                self.note(format_args!("{name} loses its link or its agent for {absence} s"));
                self.cut(node);
                self.away_until[node] = self.elapsed + absence;
            }
            5 => {
                self.note(format_args!("{name} is silent for {absence} s"));
                self.away_until[node] = self.elapsed + absence;
            }
            6 | 7 => {
                self.note(format_args!("{name} reboots in {absence} s"));
                self.cut(node);
                self.nodes[node].reboot(&mut self.dice);
                self.away_until[node] = self.elapsed + absence;
            }
            8 if self.dice.one_in(2) => {
                let gpu = (absence > 0).then(|| self.dice.between(0, 1));
                self.note(format_args!("{name} has damage to GPU {gpu:?}"));
                self.nodes[node].damage_gpu(gpu);
            }
            8 => {
                self.note(format_args!("{name} loses or finds a GPU"));
                self.nodes[node].has_lost_gpu = !self.nodes[node].has_lost_gpu && absence > 0;
                self.nodes[node].register();
            }
            9 => {
                self.note(format_args!("{name} gets the agent of another release"));
                self.cut(node);
                self.nodes[node].is_incompatible ^= true;
            }
            10 | 11 => {
                self.site.edit(&mut self.dice);
                self.config = self.site.config()?;
                self.note(format_args!("the configuration is edited: {:?}", self.site.clone()));
                // Otherwise the next restart reads it.
                if !self.dice.one_in(4) {
                    self.ask_as_root(Request::Reconfigure);
                }
            }
            _ => {
                let step = self.dice.pick(&[-3600, -30, 30, 200, 3600, 86_400]);
                self.note(format_args!("the clock steps by {step} s"));
                self.skew += step;
                self.witness.clock_went_back |= step < 0;
            }
        }
        Ok(())
    }

    fn calm(&mut self) -> Result<()> {
        self.note(format_args!("the faults stop"));
        self.is_calm = true;
        self.revive_controller()?;
        self.site.undo_edits();
        self.config = self.site.config()?;
        self.away_until.fill(0);
        // Long enough for the controller to try its disk again.
        self.pass_time(2);
        for node in self.nodes.iter_mut().filter(|node| node.has_lost_gpu || node.damaged_gpu.is_some()) {
            (node.has_lost_gpu, node.damaged_gpu) = (false, None);
            node.register();
        }
        for node in 0..self.nodes.len() {
            if std::mem::take(&mut self.nodes[node].is_incompatible) {
                self.cut(node);
            }
        }
        let (began, mut pause) = (self.elapsed, 1);
        while self.elapsed - began < LONGEST_CALM {
            let (in_force, file) = (&self.published.config, &self.config);
            if (&in_force.nodes, &in_force.licenses, in_force.partitions.len())
                != (&file.nodes, &file.licenses, file.partitions.len())
            {
                self.ask_as_root(Request::Reconfigure);
                self.settle(0)?;
            }
            workload::amnesty(&self.published, self.now()).into_iter().for_each(|request| self.ask_as_root(request));
            self.settle(pause)?;
            if self.unfinished().is_none() {
                return self.check_store().map(drop);
            }
            pause = (pause * 2).min(500);
        }
        bail!("the cluster never comes to rest: {}", self.unfinished().unwrap_or_default())
    }

    /// Lets everything that is under way arrive, and then time pass.
    fn settle(&mut self, seconds: i64) -> Result<()> {
        for _ in 0..2 {
            (0..self.nodes.len()).try_for_each(|node| self.run_agent(node, usize::MAX))?;
            self.run_controller(Fate::Fine, usize::MAX)?;
        }
        self.pass_time(seconds);
        Ok(())
    }

    fn unfinished(&self) -> Option<String> {
        let state = &self.published;
        let job = state.active_jobs().chain(state.jobs()).next().map(|job| {
            let details = if self.options.keeps_diary {
                format!("{:#?}", state.jobs().collect::<Vec<_>>())
            } else {
                String::new()
            };
            format!("job {} is {} ({}) {details}", job.id, job.state().name(), state.reason(job, self.now()))
        });
        let node =
            self.nodes.iter().zip(state.nodes.iter()).find(|(real, seen)| !real.held.is_empty() || !seen.is_ready());
        job.or(node.map(|(real, seen)| {
            format!("{} holds {:?} and has {:?}", real.name(), real.held.keys(), seen.status.drain)
        }))
    }
}
