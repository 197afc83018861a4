//! Nodes, partitions, reservations and licences.

use crate::controller::shared::{Shared, lock, now};
use crate::model::accounts::Resource;
use crate::model::{Caller, Failure, FailureKind, Name, NoticeCause, Partition, Reservation, ReservationFlag, Tres};
use crate::protocol::requests::Endpoint;
use crate::protocol::views::{ClusterView, LicenseView, NodeView, PartitionView, ReservationView};
use crate::scheduler::{Link, State, tres_of};

pub fn cluster(shared: &Shared, state: &State, caller: &Caller) -> Result<ClusterView, Failure> {
    let config = &state.config;
    let (shows_nodes, shows_partitions) = (state.may_see_nodes(caller), state.may_see_partitions(caller));
    if !shows_nodes && !shows_partitions {
        return Err(FailureKind::Denied.because("PrivateData keeps nodes and partitions to operators"));
    }
    let partition = |(partition, nodes): (&Partition, &Vec<usize>)| {
        let mut total = Tres::default();
        for &node in nodes {
            state.topology.nodes[node].add_to(&mut total, config);
        }
        total.billing = state.accounting.billing(partition, &total);
        PartitionView {
            partition: partition.clone(),
            preempt_mode: partition.preempt_mode.unwrap_or(config.scheduling.preempt_mode),
            gang: config.scheduling.gang && partition.preempt_mode.is_none(),
            total,
            visible: state.lists_partition(caller, partition),
            saves_power: config.power.is_on(),
        }
    };
    let partitions = config.partitions.iter().zip(&state.topology.partitions).filter(|_| shows_partitions);
    let nodes = (0..state.nodes.len()).filter(|_| shows_nodes);
    Ok(ClusterView {
        cluster: config.cluster_name.clone(),
        nodes: nodes.map(|index| node(shared, state, caller, index)).collect(),
        partitions: partitions.map(partition).collect(),
        switches: config.switches.iter().filter(|_| shows_nodes).cloned().collect(),
    })
}

fn node(shared: &Shared, state: &State, caller: &Caller, index: usize) -> NodeView {
    let (machine, node, config) = (&state.topology.nodes[index], &state.nodes[index], &state.config);
    let members = config.partitions.iter().zip(&state.topology.partitions);
    let partitions: Vec<_> =
        members.filter(|(_, nodes)| nodes.contains(&index)).map(|(partition, _)| partition).collect();
    let mut configured = Tres::default();
    machine.add_to(&mut configured, config);
    let billed = partitions.iter().map(|partition| state.accounting.billing(partition, &configured));
    (configured.nodes, configured.billing) = (0, billed.max().unwrap_or(configured.cpus));

    let grants = || node.tenants.iter().map(|tenant| tenant.grant());
    let running = node.tenants.iter().filter(|tenant| !tenant.is_suspended());
    let busy: crate::model::IndexSet =
        running.flat_map(|tenant| tenant.grant().cpus.ranges()).copied().collect::<Vec<_>>().into();
    let covers = |each: &&Reservation| {
        each.is_active(now()) && each.nodes.iter().any(|each| each.node == machine.spec.name && each.cpus.is_none())
    };
    let reservation = state.reservations.iter().filter(covers).max_by_key(|each| each.has(ReservationFlag::Maint));
    let seen = || node.tenants.iter().filter(|tenant| state.may_see(caller, &tenant.job));
    NodeView {
        spec: machine.spec.clone(),
        status: node.status.clone(),
        responding: node.link == Link::Connected,
        partitions: partitions.iter().map(|partition| partition.name.clone()).collect(),
        configured,
        allocated: Tres { cpus: busy.len(), nodes: 0, ..tres_of(grants(), config) },
        gres_used: machine.in_use(grants()),
        jobs: node.tenants.len() as u32,
        completing: !node.strays.is_empty() || node.tenants.iter().any(|tenant| tenant.run().stop.is_some()),
        planned: busy.len() < machine.cpu_count().into()
            && state.plan.bookings.iter().any(|booking| booking.nodes.iter().any(|&(each, _)| each == index)),
        reservation: reservation.map(|each| {
            let name = state.name_for(caller, &each.into()).cloned().unwrap_or("private".into());
            (name, each.has(ReservationFlag::Maint))
        }),
        load: lock(&shared.agents)
            .get(&machine.spec.name)
            .and_then(|agent| agent.load)
            .filter(|_| node.link == Link::Connected),
        last_busy: node.last_busy,
        owner: seen().find(|tenant| tenant.excludes_users).map(|tenant| (*tenant.job.owner).clone()),
        mcs_label: seen().filter(|tenant| tenant.excludes_labels).find_map(|it| it.job.spec.needs.mcs_label()).cloned(),
        withheld_gpus: node
            .withheld
            .as_ref()
            .zip(node.describe_gpu_faults())
            .map(|((_, since), faults)| (node.withheld_gpus(), state.notice(*since, NoticeCause::Fault, &faults))),
        warnings: node.warnings.clone(),
    }
}

pub fn locate(shared: &Shared, node: &Name) -> Result<Endpoint, Failure> {
    let snapshot = shared.snapshot.load();
    let spec = &snapshot.state.config.nodes[snapshot.state.topology.find(node).ok_or(FailureKind::NoSuchNode)?];
    // Just after a restart, the agent has yet to say. Commands try again for a while on this failure.
    let unheard = || FailureKind::Unreachable.because(format!("the agent of {node} has not connected"));
    let agent = *lock(&shared.agents).get(node).filter(|agent| agent.port != 0).ok_or_else(unheard)?;
    let is_learnt = spec.is_cloud && snapshot.state.config.power.learns_cloud_addresses;
    let address =
        agent.address.filter(|_| is_learnt).map_or(spec.address.clone(), |address| address.to_string().into());
    Ok(Endpoint { node: node.clone(), address, port: agent.port })
}

pub fn reservations(state: &State, caller: &Caller) -> Vec<ReservationView> {
    let view = |reservation: &Reservation| {
        let sizes = reservation.nodes.iter().filter_map(|reserved| {
            let machine = &state.topology.nodes[state.topology.find(&reserved.node)?];
            let cpus = u64::from(reserved.cpus.unwrap_or(machine.spec.cpus));
            Some((cpus / u64::from(machine.threads), cpus))
        });
        let (cores, cpus) = sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
        let reservation = reservation.floated_to(now()).unwrap_or_else(|| reservation.clone());
        ReservationView { active: reservation.is_active(now()), reservation, cores, cpus }
    };
    state.reservations.iter().filter(|each| state.may_see_reservation(caller, each)).map(view).collect()
}

pub fn licenses(state: &State) -> Vec<LicenseView> {
    let view = |((name, used), &(_, total)): ((&Name, u32), &(Name, u32))| {
        let reserved = state.reservations.iter().filter(|each| each.is_active(now())).flat_map(|each| &each.licenses);
        let reserved = reserved.filter(|(each, _)| each == name).map(|&(_, count)| count).fold(0, u32::saturating_add);
        let remote = state.accounting.directory().resources.get(name).cloned();
        LicenseView {
            name: name.clone(),
            total: remote.as_ref().and_then(Resource::share).unwrap_or(total),
            used,
            reserved,
            remote,
        }
    };
    state.held_licenses().zip(&state.config.licenses).map(view).collect()
}
