//! `topology.conf`: which nodes are under which switch.

use std::collections::BTreeSet;

use super::settings::Config;
use super::syntax::{ConfigError, Line, Warnings};
use super::table::{Key, Table, put, works};
use super::values::number;
use crate::model::text::hostlist;
use crate::model::{Name, Switch};

const MOST_SWITCHES: usize = 4096;

#[derive(Default)]
pub struct Draft {
    nodes: Vec<Name>,
    switches: Vec<Name>,
    link_speed: u32,
}

#[rustfmt::skip]
pub static KEYS: &[Key<Draft>] = &[
    works("Nodes", "", "The nodes on a leaf switch", |d, v| put(&mut d.nodes, hostlist::expand(v))),
    works("Switches", "", "The switches beneath any other", |d, v| put(&mut d.switches, hostlist::expand(v))),
    works("LinkSpeed", "1", "Shown, and as in Slurm not used", |d, v| put(&mut d.link_speed, number::<u32>(v))),
];

pub fn read(lines: &[Line], config: &mut Config, warnings: &mut Warnings) -> Result<(), ConfigError> {
    if lines.is_empty() {
        warnings.add_general(
            "TopologyPlugin",
            "TopologyPlugin: there is no topology.conf, so switches play no part".into(),
        );
        return Ok(());
    }
    let mut switches: Vec<Switch> = Vec::new();
    for line in lines {
        let switch = read_line(line, config, warnings)?;
        if switches.iter().any(|earlier| earlier.name == switch.name) {
            return Err(line.error(format_args!("switch {} has two lines; join them", switch.name)));
        }
        if switches.len() == MOST_SWITCHES {
            return Err(line.error(format_args!("there may be at most {MOST_SWITCHES} switches")));
        }
        switches.push(switch);
    }
    stack(&mut switches, lines)?;
    for node in &mut config.nodes {
        node.switches = path_to(&node.name, &switches);
    }
    let left_out = hostlist::fold(config.nodes.iter().filter(|node| node.switches.is_empty()).map(|node| &node.name));
    if !left_out.is_empty() {
        warnings.add_general(
            "TopologyPlugin",
            format!("topology.conf has no switch for {left_out}; no job spans them and the others"),
        );
    }
    config.switches = switches;
    Ok(())
}

fn read_line(line: &Line, config: &Config, warnings: &mut Warnings) -> Result<Switch, ConfigError> {
    let (name, pairs) = line.about("SwitchName").ok_or_else(|| line.error("start each line with SwitchName="))?;
    let mut draft = KEYS.defaults();
    KEYS.apply(&mut draft, line, pairs, warnings)?;
    let Draft { mut nodes, switches: children, link_speed } = draft;
    if nodes.is_empty() == children.is_empty() {
        return Err(line.error(format_args!("give switch {name} either Nodes= or Switches=")));
    }
    let is_known = |name: &Name| config.nodes.binary_search_by(|node| hostlist::compare(&node.name, name)).is_ok();
    let unknown = hostlist::fold(nodes.extract_if(.., |name| !is_known(name)));
    if !unknown.is_empty() {
        warnings.add(line, format_args!("slurm.conf has no node {unknown}"));
    }
    Ok(Switch { name: name.into(), level: 0, link_speed, nodes, children })
}

/// Gives each switch its level, and the nodes of all that are beneath it.
fn stack(switches: &mut [Switch], lines: &[Line]) -> Result<(), ConfigError> {
    let positions: foldhash::HashMap<Name, usize> = switches.iter().map(|each| each.name.clone()).zip(0..).collect();
    let mut beneath = Vec::new();
    for (switch, line) in switches.iter().zip(lines) {
        let unknown = |child: &Name| line.error(format_args!("switch {child} has no line; add one"));
        let each = switch.children.iter().map(|child| positions.get(child).copied().ok_or_else(|| unknown(child)));
        beneath.push(each.collect::<Result<Vec<_>, _>>()?);
    }
    let mut waiting: BTreeSet<usize> = (0..switches.len()).filter(|&index| !beneath[index].is_empty()).collect();
    for level in 1.. {
        let Some(&first) = waiting.first() else { break };
        let is_ready = |index: &usize| beneath[*index].iter().all(|child| !waiting.contains(child));
        let ready: Vec<_> = waiting.iter().copied().filter(is_ready).collect();
        if ready.is_empty() {
            return Err(lines[first].error(format_args!("the switches beneath {} form a circle", switches[first].name)));
        }
        for index in ready {
            let nodes: BTreeSet<_> = beneath[index].iter().flat_map(|&child| switches[child].nodes.clone()).collect();
            (switches[index].level, switches[index].nodes) = (level, nodes.into_iter().collect());
            waiting.remove(&index);
        }
    }
    for switch in switches {
        switch.nodes.sort_by(|left, right| hostlist::compare(left, right));
        switch.nodes.dedup();
    }
    Ok(())
}

/// From the top. Where a level has several switches above the node, they are named together.
fn path_to(node: &Name, switches: &[Switch]) -> Vec<Name> {
    let mut above: Vec<_> = switches.iter().filter(|switch| switch.nodes.contains(node)).collect();
    above.sort_by_key(|switch| std::cmp::Reverse(switch.level));
    let levels = above.chunk_by(|left, right| left.level == right.level);
    levels.map(|level| hostlist::fold(level.iter().map(|switch| &switch.name)).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{from_text, syntax};

    fn read_text(text: &str) -> Result<(Config, Vec<String>), String> {
        let mut config = from_text("NodeName=n[1-10]", "").unwrap().config;
        let (lines, mut warnings) = (syntax::read_text("topology.conf".as_ref(), text).unwrap(), Warnings::default());
        read(&lines, &mut config, &mut warnings).map_err(|error| error.to_string())?;
        Ok((config, warnings.into_list().into_iter().map(|warning| warning.text).collect()))
    }

    #[test]
    fn switches_stack_in_any_order_of_lines() {
        let text = "SwitchName=t1 Switches=a,b\nswitchname=t2 switches=a,b\nSwitchName=a Nodes=n[1-4]\n\
                    SwitchName=b Nodes=n[10,5-8,11]";
        let (config, warnings) = read_text(text).unwrap();
        assert_eq!((config.switches[0].level, hostlist::fold(&config.switches[0].nodes)), (1, "n[1-8,10]".into()));
        assert_eq!(config.nodes[9].switches, ["t[1-2]", "b"]);
        assert!(warnings[0].contains("no node n11") && warnings[1].contains("no switch for n9"), "{warnings:?}");
    }

    #[test]
    fn a_tree_that_is_none_is_refused_by_line() {
        for (text, cause) in [
            ("SwitchName=a Switches=b", "switch b has no line"),
            ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "circle"),
            ("SwitchName=a", "either Nodes= or Switches="),
            ("SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", "two lines"),
        ] {
            let error = read_text(text).unwrap_err();
            assert!(error.contains(cause) && error.contains("topology.conf"), "{error}");
        }
        assert!(read_text("").unwrap().1[0].contains("no topology.conf"));
    }
}
