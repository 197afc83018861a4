//! `rota plan`: nodes against time.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Context;
use serde_json::{Value, json};

use super::options;
use crate::commands::cli::{self, flag, option};
use crate::commands::table::{self, Cell};
use crate::commands::terminal;
use crate::model::text::{duration, hostlist, moment};
use crate::model::{Failure, Name, Seconds, Timestamp};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListNodes, ShowPlan};
use crate::protocol::views::{Gap, Holder, NodePlan, PlanView, Slot, SlotKind, offset_label};

const COLUMNS: usize = 48;
const COLUMNS_PER_MARK: usize = 12;
const FREE: char = '.';
const CLOSED: char = '!';
const OFF: char = '~';
const RESERVED: char = '#';

/// Each node gets up to four lines, and fewer if the picture would be taller than this.
const COMFORTABLE_HEIGHT: usize = 48;

pub fn describe() -> clap::Command {
    cli::command("plan", "Show nodes against time: what runs, what is planned, and the gaps")
        .mut_arg("help", |help| help.short('h'))
        .args([
            option("nodelist", 'w', "NODES", "Only these nodes"),
            option("partition", 'p', "PARTITIONS", "Only the nodes of these partitions"),
            option("time", 't', "TIME", "How far ahead to look [default: to the end of the planned jobs]"),
            flag("json", None, "Print JSON"),
        ])
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let given = |option| matches.get_one::<String>(option);
    let span = |text: &String| duration::parse_limit(text)?.seconds().context("--time needs a length, such as 8:00:00");
    let span = given("time").map(span).transpose()?;
    let nodes = given("nodelist").map(|list| hostlist::expand(list)).transpose()?;
    let partitions = given("partition").map(|list| options::names(list));
    let mut client = Client::default();
    let mut plan = client.ask(ShowPlan)?;
    keep_named(&mut plan, nodes, "node", |node| std::slice::from_ref(&node.name))?;
    keep_named(&mut plan, partitions, "partition", |node| &node.partitions)?;
    if matches.get_flag("json") {
        table::print(&format!("{:#}\n", document(&plan)))?;
    } else {
        let (off, span) = (switched_off(&mut client, &plan)?, span.unwrap_or_else(|| plan.natural_span()));
        table::print(&Picture::new(&plan, off, span, terminal::wants_colour()).text())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The nodes that are off or powering down, and neither down nor drained. The plan does not say why a node is closed.
fn switched_off(client: &mut Client, plan: &PlanView) -> Result<HashSet<Name>, Failure> {
    if plan.nodes.iter().all(|node| node.open) {
        return Ok(HashSet::new());
    }
    let off = client.ask(ListNodes)?.nodes.into_iter().filter(|node| {
        let state = node.state();
        (state.powered_down || state.powering_down) && !state.is_closed()
    });
    Ok(off.map(|node| node.spec.name).collect())
}

fn keep_named(
    plan: &mut PlanView,
    wanted: Option<Vec<Name>>,
    what: &str,
    names: fn(&NodePlan) -> &[Name],
) -> anyhow::Result<()> {
    let Some(wanted) = wanted else { return Ok(()) };
    if let Some(name) = wanted.iter().find(|name| !plan.nodes.iter().any(|node| names(node).contains(name))) {
        anyhow::bail!("the plan has no {what} `{name}`; `sinfo -N` lists nodes and their partitions");
    }
    plan.nodes.retain(|node| names(node).iter().any(|name| wanted.contains(name)));
    Ok(())
}

struct Picture<'a> {
    plan: &'a PlanView,
    off: HashSet<Name>,
    span: Seconds,
    coloured: bool,
    /// In the order of the legend.
    entries: Vec<Entry<'a>>,
}

/// A job or a reservation, over all its nodes.
struct Entry<'a> {
    symbol: char,
    slot: &'a Slot,
    nodes: Vec<&'a Name>,
}

impl<'a> Picture<'a> {
    fn new(plan: &'a PlanView, off: HashSet<Name>, span: Seconds, coloured: bool) -> Self {
        let mut entries: Vec<Entry> = Vec::new();
        let mut positions = HashMap::new();
        for node in &plan.nodes {
            for slot in node.slots.iter().filter(|slot| slot.start < plan.now + span) {
                let position = *positions.entry(identity(slot)).or_insert(entries.len());
                if position == entries.len() {
                    entries.push(Entry { symbol: RESERVED, slot, nodes: Vec::new() });
                }
                entries[position].nodes.push(&node.name);
            }
        }
        entries.sort_by_key(|entry| (entry.slot.kind, entry.slot.start));
        let (mut capitals, mut smalls) = ('A'..='Z', 'a'..='z');
        for entry in &mut entries {
            entry.symbol = match entry.slot.kind {
                SlotKind::Running => capitals.next().unwrap_or('='),
                SlotKind::Booked => smalls.next().unwrap_or('-'),
                SlotKind::Reserved => RESERVED,
            };
        }
        Self { plan, off, span, coloured, entries }
    }

    /// What is drawn where nothing holds the node.
    fn background(&self, node: &NodePlan) -> char {
        if node.open {
            FREE
        } else if self.off.contains(&node.name) {
            OFF
        } else {
            CLOSED
        }
    }

    fn text(&self) -> String {
        let runs = self.plan.alike().flat_map(|run| run.chunk_by(|a, b| self.background(a) == self.background(b)));
        let groups: Vec<_> = runs.map(|run| (hostlist::fold(run.iter().map(|it| &it.name)), &run[0])).collect();
        let width = groups.iter().map(|(names, _)| names.len()).fold("NODES".len(), usize::max);
        let most_lines = (COMFORTABLE_HEIGHT / groups.len().max(1)).clamp(1, 4);
        let symbols = self.entries.iter().map(|entry| (identity(entry.slot), entry.symbol)).collect();
        let mark = |column: usize| offset_label(self.span.saturating_mul(column as i64) / COLUMNS as i64);
        let axis = (0..=COLUMNS).step_by(COLUMNS_PER_MARK).map(|column| format!("{:<COLUMNS_PER_MARK$}", mark(column)));
        let mut text = format!("{:<width$} CPUS {}\n", "NODES", axis.collect::<String>().trim_end());
        for (names, node) in &groups {
            let mut label = format!("{names:<width$} {:>4}", node.capacity.cpus);
            for line in self.lines(node, most_lines, &symbols) {
                text += &format!("{label} {}\n", self.paint(&line));
                label = " ".repeat(label.len());
            }
        }
        text += &self.legend();
        text += "\nA job could start now with:\n";
        let gaps =
            groups.iter().flat_map(|(names, node)| node.gaps.iter().map(move |gap| format!("{names:<width$} {gap}\n")));
        text + &gaps
            .reduce(|all, next| all + &next)
            .unwrap_or("nothing: every CPU is in use, kept or out of service\n".into())
    }

    /// Each line is an equal part of the node's CPUs, and shows what holds the first of them.
    fn lines(&self, node: &NodePlan, most: usize, symbols: &HashMap<Identity, char>) -> Vec<[char; COLUMNS]> {
        let count = if node.slots.is_empty() { 1 } else { node.capacity.cpus.clamp(1, most as u64) };
        let blocks = node.blocks(self.plan.now, self.span, COLUMNS);
        let line = |position| {
            let mut line = [self.background(node); COLUMNS];
            for block in blocks.iter().filter(|block| block.cpus.contains(&(node.capacity.cpus * position / count))) {
                line[block.columns.clone()].fill(symbols.get(&identity(block.slot)).copied().unwrap_or(RESERVED));
            }
            line
        };
        (0..count).map(line).collect()
    }

    fn legend(&self) -> String {
        let mut text = format!("\n{FREE} free  {CLOSED} down or drained");
        if self.plan.nodes.iter().any(|node| self.background(node) == OFF) {
            text += &format!("  {OFF} off, and cannot be switched on now");
        }
        text.push('\n');
        let is_lettered = |entry: &&Entry| entry.symbol.is_ascii_alphabetic() || entry.symbol == RESERVED;
        for Entry { symbol, slot, nodes } in self.entries.iter().filter(is_lettered) {
            let hidden = Holder { label: "private".into(), user: Name::default(), job_name: Name::default() };
            let Holder { label, user, job_name } = slot.holder.as_ref().unwrap_or(&hidden);
            let (start, end) = (when(slot.start), slot.end.map_or("no end".into(), when));
            text += &format!(
                "{} {:<8} {:<10} {:<8} {:<12.12} {start} to {end:<12} {}\n",
                self.paint(&[*symbol]),
                slot.kind.name(),
                Cell::from(label),
                Cell::from(user),
                Cell::from(job_name),
                hostlist::fold(nodes),
            );
        }
        for (symbol, kind) in [('=', SlotKind::Running), ('-', SlotKind::Booked)] {
            if let count @ 1.. = self.entries.iter().filter(|entry| entry.symbol == symbol).count() {
                text += &format!("{} {count} more {}\n", self.paint(&[symbol]), kind.name());
            }
        }
        text
    }

    fn paint(&self, symbols: &[char]) -> String {
        let painted = symbols.chunk_by(|a, b| a == b).map(|run| {
            let text: String = run.iter().collect();
            let colour = match run[0] {
                _ if !self.coloured => return text,
                FREE | OFF => "2",
                CLOSED => "31",
                RESERVED => "33",
                'A'..='Z' | '=' => "32",
                _ => "36",
            };
            format!("\x1b[{colour}m{text}\x1b[0m")
        });
        painted.collect()
    }
}

fn when(at: Timestamp) -> String {
    moment::strftime(at, "%b %d %H:%M")
}

/// What the slots of one job on several nodes have in common.
type Identity<'a> = (SlotKind, Option<&'a Holder>, Timestamp, Option<Timestamp>);

fn identity(slot: &Slot) -> Identity<'_> {
    (slot.kind, slot.holder.as_ref(), slot.start, slot.end)
}

fn document(plan: &PlanView) -> Value {
    let slot = |slot: &Slot| {
        let holder = slot.holder.as_ref();
        json!({
            "kind": slot.kind.name(),
            "id": holder.map(|it| &it.label),
            "user": holder.map(|it| &it.user),
            "name": holder.map(|it| &it.job_name),
            "start": slot.start,
            "end": slot.end,
            "resources": slot.room,
        })
    };
    let gap = |gap: &Gap| json!({"resources": gap.room, "longest_seconds": gap.longest});
    let node = |node: &NodePlan| {
        json!({
            "name": node.name,
            "partitions": node.partitions,
            "resources": node.capacity,
            "open": node.open,
            "slots": node.slots.iter().map(slot).collect::<Value>(),
            "gaps": node.gaps.iter().map(gap).collect::<Value>(),
        })
    };
    json!({"now": plan.now, "nodes": plan.nodes.iter().map(node).collect::<Value>()})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_is_only_switched_off_is_not_drawn_as_down() {
        let node = |name: &str| NodePlan { name: name.into(), ..NodePlan::default() };
        let plan = PlanView { now: Timestamp(0), nodes: vec![node("c1"), node("c2")] };
        let text = Picture::new(&plan, HashSet::from([Name::from("c2")]), 3600, false).text();
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines[1], format!("c1       0 {}", "!".repeat(COLUMNS)));
        assert_eq!(lines[2], format!("c2       0 {}", "~".repeat(COLUMNS)));
        assert_eq!(lines[4], ". free  ! down or drained  ~ off, and cannot be switched on now");
    }
}
