//! GPUs that go out of service, and come back.

use crate::model::link::Order;
use crate::model::{Failure, FailureKind, GpuFault};
use crate::scheduler::door::Scheduler;
use crate::scheduler::nodes::Link;

/// Takes in which of a node's GPUs are to be given to no job.
pub fn withhold_gpus(scheduler: &mut Scheduler, index: usize, faults: Vec<GpuFault>) {
    let (name, node) = (scheduler.state.topology.name(index).clone(), scheduler.state.nodes[index].clone());
    let known = node.gpu_faults();
    if known == faults {
        return;
    }
    for fault in faults.iter().filter(|fault| !known.contains(fault)) {
        scheduler.outbox.log(format!("node {name}: {fault}"));
    }
    for back in known.iter().filter(|old| faults.iter().all(|fault| fault.gpu != old.gpu)) {
        scheduler.outbox.log(format!("node {name}: GPU {} is in service", back.gpu));
    }
    scheduler.state.withhold_gpus(index, faults.clone(), scheduler.now);
    scheduler.planner.invalidate();

    for tenant in &node.tenants {
        let (own, told) = (tenant.grant().gpus(), tenant.run().gpus.as_ref().map_or(&[][..], |gpus| &gpus.faults));
        let is_new = |fault: &GpuFault| !told.iter().any(|(node, old)| *node == name && old.gpu == fault.gpu);
        let news: Vec<_> = faults.iter().filter(|it| it.is_damage && own.contains(it.gpu) && is_new(it)).collect();
        if news.is_empty() {
            continue;
        }
        // The node that has the log writes its own faults there.
        let first = &tenant.run().nodes[0].node;
        for fault in news.iter().filter(|_| *first != name) {
            scheduler.outbox.order(first, Order::Notify(tenant.job.attempt(), format!("on {name}, {fault}")));
        }
        let news = news.into_iter().map(|fault| (name.clone(), fault.clone()));
        scheduler.amend(&tenant.job, |run| run.gpus.get_or_insert_default().faults.extend(news));
    }
}

/// An administrator's `RESUME`. On a node that is drained or down it means that, and says nothing of the cards.
pub fn forgive_gpus(scheduler: &mut Scheduler, nodes: &[usize]) -> Result<(), Failure> {
    let state = &scheduler.state;
    let is_meant = |&index: &usize| {
        let node = &state.nodes[index];
        node.status.down.is_none() && node.status.drain.is_none() && node.gpu_faults().iter().any(|it| it.is_damage)
    };
    let meant: Vec<_> = nodes.iter().copied().filter(is_meant).collect();
    if let Some(&away) = meant.iter().find(|&&index| state.nodes[index].link != Link::Connected) {
        let name = state.topology.name(away);
        let hint =
            format!("the agent of {name} is not connected; start it, and then resume the node to return its GPUs");
        return Err(FailureKind::BadNodeState.because(hint));
    }
    meant.into_iter().for_each(|index| scheduler.outbox.order(state.topology.name(index), Order::ForgiveGpus));
    Ok(())
}
