//! What must hold of the whole tree after any change.

use super::editor::Outcome;
use crate::model::accounts::{Branch, Directory, ROOT, Share};
use crate::model::{Failure, FailureKind, Name};
use crate::scheduler::accounting::holding::Who;
use crate::scheduler::accounting::tree::Tree;

const DEEPEST: usize = 64;

pub fn tree(tree: &Tree) -> Outcome {
    for Branch { key, depth, rules, parent } in &tree.branches {
        if *depth > DEEPEST {
            return Err(Failure::other(format!("{key} would be more than {DEEPEST} levels deep")));
        }
        if parent.is_none() && rules.share == Share::Parent {
            return Err(Failure::other(format!("account {ROOT} has no parent to take its fair share from")));
        }
        if let Some(default) = rules.default_qos.as_ref().filter(|name| !rules.qos.granted().contains(*name)) {
            let problem = format!("{key} would not have access to its default QOS, {default}");
            return Err(FailureKind::Other(problem).because(format!("set QOS+={default}, or another DefaultQOS")));
        }
    }
    for (name, person) in &tree.directory.users {
        let is_member = |account: &&Name| tree.branches_of(name).any(|branch| branch.key.account == **account);
        if let Some(default) = person.default_account.as_ref().filter(|account| !is_member(account)) {
            let problem = format!("user {name} would not be in their default account, {default}");
            return Err(FailureKind::Other(problem).because("add the user to it, or set another DefaultAccount first"));
        }
    }
    tree.directory.qos.keys().try_for_each(|name| no_preemption_loop(&tree.directory, name))
}

fn no_preemption_loop(directory: &Directory, start: &Name) -> Outcome {
    let mut seen = std::collections::BTreeSet::new();
    let mut waiting = vec![start];
    while let Some(name) = waiting.pop() {
        for victim in directory.qos.get(name).into_iter().flat_map(|qos| &qos.preempts) {
            if victim == start {
                return Err(Failure::other(format!("QOS {start} and {name} would preempt each other in a loop")));
            }
            waiting.extend(seen.insert(victim).then_some(victim));
        }
    }
    Ok(())
}

/// Nothing that a waiting or running job relies on is taken away.
pub fn keeps_jobs<'a>(old: &Tree, new: &Tree, jobs: impl Iterator<Item = &'a Who>) -> Outcome {
    for Who { account, user, qos, partitions } in jobs {
        let is_lost = |has: &dyn Fn(&Tree) -> bool| has(old) && !has(new);
        let name = account.as_deref().unwrap_or_default();
        let has_association =
            |tree: &Tree| partitions.iter().all(|each| tree.association(account.as_ref(), user, each).is_some());
        let (what, filter) = if is_lost(&|tree| tree.account(name).is_some()) {
            (format!("account {name}"), format!("-A {name}"))
        } else if is_lost(&has_association) {
            (format!("user {user} in account {name}"), format!("-u {user} -A {name}"))
        } else if is_lost(&|tree| tree.qos.contains_key(qos)) {
            (format!("QOS {qos}"), format!("-q {qos}"))
        } else {
            continue;
        };
        let problem = format!("{what} has jobs that are waiting or running");
        return Err(
            FailureKind::Other(problem).because(format!("`squeue {filter}` lists them; cancel them or let them end"))
        );
    }
    Ok(())
}
