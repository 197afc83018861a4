//! `--advise`: which order to choose, what it gains, and who loses by it.

use serde_json::{Value, json};

use super::comparison::{band_name, time};
use super::variants::Variant;
use crate::commands::cli::printable;
use crate::simulator::{Figures, Summary};

const KEY: &str = "SchedulerParameters";
const ORDERS: [&str; 5] = [
    "backfill_order=priority",
    "backfill_order=priority,max_reservation=1",
    "backfill_order=shortest",
    "backfill_order=shortest,max_reservation=1",
    "backfill_order=responsive",
];

/// A smaller change in slowdown or wait is within what chance makes of a replay.
const NOTICEABLE: f64 = 0.05;
/// No gain is worth a longest wait of more than so many times today's.
const LONGEST_WAIT_RATIO: f64 = 1.25;
/// A group loses only if its mean wait grows by at least so many seconds.
const LEAST_LOSS: f64 = 60.0;
/// Only those who lose most are listed as text.
const MOST_LOSERS: usize = 10;

/// The lines to try. Each keeps the site's other words.
pub fn candidates(baseline: &Variant) -> Vec<String> {
    let is_kept = |word: &&str| {
        let name = word.split('=').next().unwrap_or_default().to_lowercase();
        !matches!(name.as_str(), "" | "backfill_order" | "max_reservation")
    };
    let kept: String =
        baseline.scheduler_parameters.split(',').filter(is_kept).map(|word| format!("{word},")).collect();
    ORDERS.iter().map(|order| format!("{KEY}={kept}{order}")).collect()
}

pub struct Advice<'a> {
    today: &'a Summary,
    best: Option<(&'a Variant, &'a Summary)>,
}

struct Loser {
    kind: &'static str,
    name: String,
    before: Figures,
    after: Figures,
}

impl<'a> Advice<'a> {
    /// The lowest slowdown among the runs that are noticeably better than today's, and in no way much worse.
    pub fn new(today: &'a Summary, others: &[(&'a Variant, &'a Summary)]) -> Self {
        let is_better = |run: &Summary| {
            run.all.slowdown() < (1.0 - NOTICEABLE) * today.all.slowdown()
                && run.all.mean_wait() <= today.all.mean_wait()
                && run.all.max_wait as f64 <= LONGEST_WAIT_RATIO * today.all.max_wait as f64
                && run.all.jobs >= today.all.jobs
        };
        let better = others.iter().copied().filter(|(_, run)| is_better(run));
        Self { today, best: better.min_by(|a, b| a.1.all.slowdown().total_cmp(&b.1.all.slowdown())) }
    }

    /// Those whose mean wait grows, the greatest loss in all first.
    fn losers(&self) -> Vec<Loser> {
        let Some((_, best)) = self.best else { return Vec::new() };
        let groups = |run: &Summary| -> Vec<_> {
            let widths = run.widths.iter().map(|(band, each)| ("cpus", band_name(*band), *each));
            let accounts = run.accounts.iter().map(|(name, each)| ("account", name.to_string(), *each));
            let users = run.users.iter().map(|(name, each)| ("user", name.to_string(), *each));
            widths.chain(accounts).chain(users).collect()
        };
        let after: foldhash::HashMap<_, _> =
            groups(best).into_iter().map(|(kind, name, figures)| ((kind, name), figures)).collect();
        let paired = groups(self.today).into_iter().filter_map(|(kind, name, before)| {
            Some(Loser { after: *after.get(&(kind, name.clone()))?, kind, name, before })
        });
        let loss = |each: &Loser| each.after.mean_wait() - each.before.mean_wait();
        let mut losers: Vec<_> =
            paired.filter(|each| loss(each) >= LEAST_LOSS.max(NOTICEABLE * each.before.mean_wait())).collect();
        losers.sort_by(|a, b| (loss(b) * b.after.jobs as f64).total_cmp(&(loss(a) * a.after.jobs as f64)));
        losers
    }

    pub fn text(&self) -> String {
        let Some((variant, best)) = self.best else {
            return "\nKeep the settings as they are: no other order is clearly better on this workload.\n".into();
        };
        let (today, line) = (self.today, printable(&variant.label()).to_string());
        let change = |name: &str, before: f64, after: f64, show: &dyn Fn(f64) -> String| {
            let percent =
                if before > 0.0 { format!(" ({:+.0}%)", 100.0 * (after / before - 1.0)) } else { String::new() };
            format!("  {name:<38} {} to {}{percent}\n", show(before), show(after))
        };
        let mut text =
            format!("\nPut this in slurm.conf, in the place of any {KEY} line:\n  {line}\n\nWhat changes:\n");
        text += &change("bounded slowdown", today.all.slowdown(), best.all.slowdown(), &|it| format!("{it:.2}"));
        text += &change("mean wait", today.all.mean_wait(), best.all.mean_wait(), &time);
        text += &change("longest wait", today.all.max_wait as f64, best.all.max_wait as f64, &time);
        text += &change("wide jobs' mean wait", today.wide.mean_wait(), best.wide.mean_wait(), &time);
        let losers = self.losers();
        text += match losers.is_empty() {
            true => "\nNo user, account or size of job waits noticeably longer.\n",
            false => "\nWho waits longer, on average:\n",
        };
        for Loser { kind, name, before, after } in losers.iter().take(MOST_LOSERS) {
            let who = if *kind == "cpus" { format!("{name} CPUs") } else { format!("{kind} {}", printable(name)) };
            let jobs = if after.jobs == 1 { "1 job".into() } else { format!("{} jobs", after.jobs) };
            text += &change(&format!("{who}, {jobs}"), before.mean_wait(), after.mean_wait(), &time);
        }
        if losers.len() > MOST_LOSERS {
            text += &format!("  and {} who lose less, whom --json lists\n", losers.len() - MOST_LOSERS);
        }
        text
    }

    pub fn json(&self) -> Value {
        let loser = |Loser { kind, name, before, after }: Loser| {
            let (old, new) = (before.mean_wait(), after.mean_wait());
            json!({"kind": kind, "name": name, "jobs": after.jobs, "mean_wait_before": old, "mean_wait_after": new})
        };
        let losers: Value = self.losers().into_iter().map(loser).collect();
        json!({"line": self.best.map(|(variant, _)| variant.label()), "losers": losers})
    }
}
