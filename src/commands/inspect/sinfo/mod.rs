//! `sinfo`: partitions and the state of their nodes.

mod group;

use std::collections::HashMap;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::ArgMatches;

use super::cells::NULL;
use super::options::{self, Format, failed, refusal};
use super::reservation_fields;
use crate::commands::cli::{self, flag, option};
use crate::commands::flags::{self, Listed, no_effect};
use crate::commands::table::{self, Field, Layout, Notation, Order, json};
use crate::model::text::hostlist;
use crate::model::{Failure, Name};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListNodes, ListReservations};
use crate::protocol::views::{BaseState, ClusterView, NodeState, NodeView, PartitionView};
pub use group::Group;

type StateTest = fn(NodeState) -> bool;

/// The words of `--states`, each with its other spellings.
const STATES: &[(&[&str], StateTest)] = &[
    (&["unknown", "unk"], |state| state.base == BaseState::Unknown),
    (&["down"], |state| state.base == BaseState::Down),
    (&["idle"], |state| state.base == BaseState::Idle),
    (&["allocated", "alloc"], |state| matches!(state.base, BaseState::Allocated | BaseState::Mixed)),
    (&["mixed", "mix"], |state| state.base == BaseState::Mixed),
    (&["future", "futr"], |state| state.base == BaseState::Future),
    (&["drain"], |state| state.drain),
    (&["drained"], |state| state.drain && !state.is_busy()),
    (&["draining", "drng"], |state| state.drain && state.is_busy()),
    (&["no_respond", "not_responding"], |state| state.silent),
    (&["reserved", "resv"], |state| state.reserved),
    (&["planned", "plnd"], |state| state.planned),
    (&["completing", "comp"], |state| state.completing),
    (&["maint", "maintenance"], |state| state.maintenance),
    (&["cloud"], |state| state.cloud),
    (&["power_down"], |state| state.power_down),
    (&["powering_down"], |state| state.powering_down),
    (&["powered_down"], |state| state.powered_down),
    (&["powering_up", "power_up"], |state| state.powering_up),
    (&["reboot_requested", "reboot"], |state| state.reboot_requested),
    (&["reboot_issued", "reboot^"], |state| state.reboot_issued),
    (&["all"], |_| true),
];

/// States that Slurm has and no node here is ever in.
const FOREIGN_STATES: &str = "blocked error fail failing inval invalid_reg npc perfctrs";

const LISTED: &[Listed] = &[
    Listed::Flag("dead", "dead"),
    Listed::Flag("exact", "exact"),
    Listed::Value("format", "format", NULL),
    Listed::Value("iterate", "iterate", "0"),
    Listed::Flag("long", "long"),
    Listed::Flag("no_header", "noheader"),
    Listed::Flag("node_format", "Node"),
    Listed::Value("nodes", "nodes", "n/a"),
    Listed::Value("partition", "partition", "n/a"),
    Listed::Flag("responding", "responding"),
    Listed::Value("states", "states", NULL),
    Listed::Value("sort", "sort", NULL),
    Listed::Flag("summarize", "summarize"),
];

pub fn describe() -> clap::Command {
    cli::command("sinfo", "Show partitions and the state of their nodes")
        .args(options::formats())
        .args([
            flag("all", 'a', "Also hidden partitions").overrides_with("hide"),
            flag("dead", 'd', "Only nodes that do not respond"),
            flag("exact", 'e', "Group only nodes whose sizes are the same"),
            flag("future", 'F', "Also nodes in the state FUTURE"),
            flag("hide", None, "No hidden partitions"),
            flag("list-reasons", 'R', "Why nodes are down or drained"),
            flag("long", 'l', "More columns"),
            flag("Node", 'N', "A line for each node in each partition"),
            option("nodes", 'n', "NODES", "Only these nodes"),
            option("partition", 'p', "PARTITIONS", "Only these partitions").alias("partitions"),
            flag("reservation", 'T', "Show reservations instead"),
            flag("responding", 'r', "Only nodes that respond"),
            option("sort", 'S', "FIELDS", "Sort by these letters of --format; a minus reverses [default: #P,-t]"),
            option("states", 't', "STATES", "Only nodes in one of these states, or with `&` in all of them"),
            flag("summarize", 's', "A line for each partition"),
            flags::clusters(),
            options::iterate(),
            flags::verbose("First list the options"),
            no_effect("federation", None),
            no_effect("local", None),
            no_effect("noconvert", None),
        ])
        .args(json::options())
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let states = || STATES.iter().map(|(words, _)| words[0].to_owned()).collect();
    if let Some(help) = options::format_help(&matches, Group::FIELDS, states) {
        table::print(&help)?;
        return Ok(ExitCode::SUCCESS);
    }
    let query = Query::new(&matches)?;
    if Notation::chosen(&matches).is_none() {
        flags::list_if_verbose(&matches, LISTED, 11)?;
    }
    let mut client = Client::default();
    options::repeat(&matches, || {
        let named = flags::named_cluster(&mut client, &matches)?;
        if matches.get_flag("reservation") {
            return show_reservations(&mut client, &matches);
        }
        query.show(&client.ask(ListNodes).map_err(failed("slurm_load_partitions"))?, named)
    })
}

struct Query<'m> {
    matches: &'m ArgMatches,
    partitions: Vec<Name>,
    nodes: Option<Vec<Name>>,
    /// Alternatives, each of tests that must all pass.
    states: Vec<Vec<StateTest>>,
}

impl<'m> Query<'m> {
    fn new(matches: &'m ArgMatches) -> anyhow::Result<Self> {
        let default_states = if matches.get_flag("list-reasons") { "down,drain" } else { "all" };
        let states = options::text(matches, "states", None);
        let all_of = |words: &str| words.split('&').map(parse_state).collect();
        let partitions = options::names(&options::text(matches, "partition", "SINFO_PARTITION").unwrap_or_default());
        // Slurm refuses both options or both variables, but scripts for earlier releases of rota may have them.
        let is_given_alike = matches.get_flag("all") == matches.contains_id("partition");
        if !partitions.is_empty() && options::shows_hidden(matches, "SINFO_ALL") && is_given_alike {
            cli::hint("sinfo", "Conflicting options: --partition and --all. Only the named partitions are shown.");
        }
        Ok(Self {
            matches,
            partitions,
            nodes: matches.get_one::<String>("nodes").map(|nodes| hostlist::expand(nodes)).transpose()?,
            states: states.as_deref().unwrap_or(default_states).split(',').map(all_of).collect::<Result<_, _>>()?,
        })
    }

    fn show(&self, cluster: &ClusterView, named: Option<Name>) -> anyhow::Result<()> {
        let matches = self.matches;
        if let Some(notation) = Notation::chosen(matches) {
            let shown: Vec<_> = Group::FIELDS.iter().filter(|field| parts_json(field)).collect();
            return Ok(notation.print_list("sinfo", self.groups(cluster, &shown).iter().map(Group::json))?);
        }
        let is_picked = ["summarize", "Node", "list-reasons", "long"].iter().any(|flag| matches.get_flag(flag));
        let format = Format::chosen("sinfo", matches, is_picked)
            .unwrap_or_else(|| Format::Letters(self.default_format(cluster)));
        let layout = format.layout(Group::FIELDS).warn("sinfo", Group::FIELDS);
        let groups = self.groups(cluster, &layout.fields().collect::<Vec<_>>());
        let default_order = match (matches.get_flag("Node"), matches.get_flag("list-reasons")) {
            (true, _) => "N",
            (false, true) => "E",
            (false, false) => "#P,-t",
        };
        let order = options::text(matches, "sort", "SINFO_SORT").unwrap_or(default_order.into());
        let order = order.replace("#P", "PartitionOrder").replace('#', "");
        let (order, unknown) = Order::parse_known(Group::FIELDS, &order);
        if let Some(letter) = unknown {
            cli::hint("sinfo", format_args!("--sort passes over `{letter}`, which is no letter of --format"));
        }
        options::print_preamble(matches, named.as_ref())?;
        Ok(layout.print(!matches.get_flag("noheader"), order.sorted(&groups))?)
    }

    fn groups<'a>(&self, cluster: &'a ClusterView, shown: &[&Field<Group<'a>>]) -> Vec<Group<'a>> {
        let wanted = cluster.nodes.iter().filter(|node| self.wants_node(node));
        let wanted: HashMap<_, _> = wanted.map(|node| (&node.spec.name, node)).collect();
        let by_node = self.matches.get_flag("Node");
        let names_partitions = shown.iter().any(|field| field.header == "PARTITION");
        let mut groups = Vec::new();
        for (position, view) in cluster.partitions.iter().enumerate().filter(|(_, view)| self.wants_partition(view)) {
            let before = groups.len();
            let nodes = view.partition.nodes.iter().filter_map(|name| wanted.get(name));
            groups.extend(nodes.map(|node| Group { view, position, nodes: vec![node] }));
            if groups.len() == before && names_partitions && !by_node {
                groups.push(Group { view, position, nodes: Vec::new() });
            }
        }
        if by_node { groups } else { Group::merge(groups, shown, self.matches.get_flag("exact")) }
    }

    fn wants_partition(&self, view: &PartitionView) -> bool {
        match self.partitions.as_slice() {
            [] => view.visible || options::shows_hidden(self.matches, "SINFO_ALL"),
            named => named.contains(&view.partition.name),
        }
    }

    fn wants_node(&self, node: &NodeView) -> bool {
        let state = node.state();
        let lists_reasons = self.matches.get_flag("list-reasons") && !self.matches.contains_id("states");
        let has_reason = lists_reasons && node.withheld_gpus.is_some();
        self.nodes.as_ref().is_none_or(|names| names.contains(&node.spec.name))
            && (has_reason || self.states.iter().any(|tests| tests.iter().all(|passes| passes(state))))
            && (state.base != BaseState::Future || self.matches.get_flag("future"))
            && !self.matches.get_flag(if state.silent { "responding" } else { "dead" })
    }

    /// The columns of names are as wide as the longest.
    fn default_format(&self, cluster: &ClusterView) -> String {
        let partitions = cluster.partitions.iter().filter(|view| self.wants_partition(view));
        let names = partitions.map(|view| view.partition.name.len() + usize::from(view.partition.is_default));
        let partition = names.fold(9, usize::max);
        let node = cluster.nodes.iter().map(|node| node.spec.name.len()).fold(8, usize::max);
        match ["summarize", "Node", "list-reasons", "long"].map(|flag| self.matches.get_flag(flag)) {
            [true, ..] => format!("%{partition}P %.5a %.10l %.16F %N"),
            [_, true, _, true] => format!("%{node}N %.7D %.{partition}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"),
            [_, true, _, false] => format!("%{node}N %.7D %.{partition}P %6t"),
            [_, _, true, true] => "%20E %12U %19H %6t %N".into(),
            [_, _, true, false] => "%20E %9u %19H %N".into(),
            [.., true] => format!("%{partition}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N"),
            [.., false] => format!("%{partition}P %.5a %.10l %.6D %.6t %N"),
        }
    }
}

/// The fields in which the nodes of one JSON object are alike.
fn parts_json<R>(field: &Field<R>) -> bool {
    ["Partition", "StateComplete", "Features", "Gres", "GresUsed", "AllocMem", "Reason", "Reservation", "Comment"]
        .contains(&field.name)
}

fn parse_state(word: &str) -> Result<StateTest, Failure> {
    let word = word.trim().to_lowercase();
    let known = STATES.iter().find(|(words, _)| words.contains(&word.as_str())).map(|(_, test)| *test);
    known
        .or(FOREIGN_STATES.split(' ').any(|state| state == word).then_some(|_| false))
        .ok_or_else(|| refusal(format!("Bad state string: \"{word}\""), "`sinfo --helpstate` lists the states"))
}

fn show_reservations(client: &mut Client, matches: &ArgMatches) -> anyhow::Result<()> {
    let views = client.list(ListReservations).map_err(failed("slurm_load_reservations"))?;
    let fields = reservation_fields::FIELDS;
    if let Some(notation) = Notation::chosen(matches) {
        return Ok(notation.print_list("reservations", views.iter().map(|view| json::object(fields, view)))?);
    }
    let Some(longest) = views.iter().map(|view| view.reservation.name.len()).max() else {
        return Ok(table::print(reservation_fields::NONE_EXIST)?);
    };
    let format =
        format!("ReservationName:{}  ,State:.8  ,StartTime:.19  ,EndTime:.19  ,Duration:.11  ,Nodes:", longest.max(9));
    Ok(Layout::from_names(fields, &format).print(!matches.get_flag("noheader"), &views)?)
}
