//! Every route. A row both serves it and describes it in the OpenAPI document.

use percent_encoding::percent_decode_str;

use super::call::{Call, Outcome};
use super::{account_edits as edits, accounting, cluster, jobs, schemas};
use crate::commands::table::json::Parser;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plugin {
    Controller,
    Database,
}

impl Plugin {
    pub const ALL: [Self; 2] = [Self::Controller, Self::Database];

    pub fn name(self) -> &'static str {
        ["slurmctld", "slurmdbd"][self as usize]
    }

    /// What its paths start with.
    pub fn prefix(self) -> &'static str {
        ["slurm", "slurmdb"][self as usize]
    }
}

pub struct Route {
    pub plugin: Plugin,
    pub method: &'static str,
    /// After the version. It may end in a `{parameter}`.
    pub path: &'static str,
    pub summary: &'static str,
    pub run: fn(&mut Call) -> Outcome,
    /// The names of the schemas of its answer, and of its body or nothing.
    pub answer: &'static str,
    pub body: &'static str,
    /// With blanks between.
    pub parameters: &'static str,
}

/// What one server has been told to serve.
pub struct Offer {
    pub plugins: Vec<Plugin>,
    pub parsers: Vec<Parser>,
}

pub struct Found {
    pub route: &'static Route,
    pub parser: Parser,
    pub name: String,
}

const fn slurm(
    method: &'static str,
    path: &'static str,
    answer: &'static str,
    run: fn(&mut Call) -> Outcome,
    summary: &'static str,
) -> Route {
    Route { plugin: Plugin::Controller, method, path, summary, run, answer, body: "", parameters: "" }
}

const fn db(
    method: &'static str,
    path: &'static str,
    answer: &'static str,
    run: fn(&mut Call) -> Outcome,
    summary: &'static str,
) -> Route {
    Route { plugin: Plugin::Database, ..slurm(method, path, answer, run, summary) }
}

/// Every answer is whole and of this moment, so neither changes it.
const FRESH: &str = "update_time flags";
const ASSOCIATIONS: &str = "account cluster id parent_account partition qos user only_defaults with_sub_accts";
const HISTORY: &str = "account cluster constraints end_time groups job_name node partition qos reason start_time state \
    step users wckey show_duplicates skip_steps disable_truncate_usage_time";

#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    slurm("POST", "job/submit", "job_submit_response", jobs::submit, "Submit a batch job").body("job_submit_req"),
    slurm("GET", "jobs/", "job_info_resp", jobs::list, "The queue, with jobs that ended within MinJobAge").query(FRESH),
    slurm("GET", "jobs/state/", "job_state_resp", jobs::states, "Only the state of each job").query("job_id"),
    slurm("GET", "job/{job_id}", "job_info_resp", jobs::one, "A job, or the tasks of an array").query(FRESH),
    slurm("POST", "job/{job_id}", "job_post_response", jobs::update, "Change, hold or release a job").body("job_desc_msg"),
    slurm("DELETE", "job/{job_id}", "kill_job_resp", jobs::cancel, "Cancel or signal a job").query("signal flags"),
    slurm("DELETE", "jobs/", "kill_jobs_resp", jobs::cancel_matching, "Cancel or signal the jobs that match").body("kill_jobs_msg"),
    slurm("GET", "ping/", "ping_array_resp", cluster::ping, "Whether the controller answers"),
    slurm("GET", "diag/", "diag_resp", cluster::diagnostics, "The controller's counters"),
    slurm("GET", "reconfigure/", "resp", cluster::reconfigure, "Read the configuration again"),
    slurm("GET", "licenses/", "licenses_resp", cluster::licenses, "Licences"),
    slurm("GET", "nodes/", "nodes_resp", cluster::nodes, "Nodes").query(FRESH),
    slurm("POST", "nodes/", "resp", cluster::update_nodes, "Change nodes").body("update_node_msg"),
    slurm("GET", "node/{node_name}", "nodes_resp", cluster::nodes, "A node").query(FRESH),
    slurm("POST", "node/{node_name}", "resp", cluster::update_nodes, "Change a node").body("update_node_msg"),
    slurm("GET", "partitions/", "partition_resp", cluster::partitions, "Partitions").query(FRESH),
    slurm("GET", "partition/{partition_name}", "partition_resp", cluster::partitions, "A partition").query(FRESH),
    slurm("GET", "reservations/", "reservation_resp", cluster::reservations, "Reservations").query("update_time"),
    slurm("GET", "reservation/{reservation_name}", "reservation_resp", cluster::reservations, "A reservation").query("update_time"),
    slurm("GET", "shares", "shares_resp", accounting::shares, "Shares, usage and fair-share factors").query("accounts users"),

    db("GET", "ping/", "slurmdbd_ping_resp", cluster::ping_database, "Whether the controller, which keeps the accounts, answers"),
    db("GET", "jobs/", "slurmdbd_jobs_resp", accounting::history, "Accounting records, by default today's").query(HISTORY),
    db("GET", "job/{job_id}", "slurmdbd_jobs_resp", accounting::history, "A job's accounting record"),
    db("GET", "accounts/", "accounts_resp", accounting::accounts, "Accounts").query("description with_assocs with_coords WithAssociations WithCoordinators"),
    db("GET", "account/{account_name}", "accounts_resp", accounting::accounts, "An account").query("with_assocs with_coords"),
    db("POST", "accounts/", "resp", edits::put_accounts, "Add or change accounts").body("accounts_resp"),
    db("POST", "accounts_association/", "accounts_add_cond_resp_str", edits::add_accounts, "Add accounts with their limits").body("accounts_add_cond_resp"),
    db("DELETE", "account/{account_name}", "resp", edits::delete_account, "Delete an account"),
    db("GET", "users/", "users_resp", accounting::users, "Users").query("admin_level default_account with_assocs with_coords with_wckeys"),
    db("GET", "user/{name}", "users_resp", accounting::users, "A user").query("with_assocs with_coords with_wckeys"),
    db("POST", "users/", "resp", edits::put_users, "Add or change users").body("users_resp"),
    db("POST", "users_association/", "users_add_cond_resp_str", edits::add_users, "Add users to accounts").body("users_add_cond_resp"),
    db("DELETE", "user/{name}", "resp", edits::delete_user, "Delete a user"),
    db("GET", "associations/", "assocs_resp", accounting::associations, "Associations").query(ASSOCIATIONS),
    db("GET", "association/", "assocs_resp", accounting::associations, "The same as associations").query(ASSOCIATIONS),
    db("POST", "associations/", "resp", edits::put_associations, "Add or change associations").body("assocs_resp"),
    db("DELETE", "associations/", "resp", edits::delete_associations, "Take users out of accounts").query("account cluster partition user"),
    db("DELETE", "association/", "resp", edits::delete_associations, "The same as associations").query("account cluster partition user"),
    db("GET", "qos/", "slurmdbd_qos_resp", accounting::qos, "Qualities of service").query("description id name"),
    db("GET", "qos/{qos}", "slurmdbd_qos_resp", accounting::qos, "A quality of service"),
    db("POST", "qos/", "resp", edits::put_qos, "Add or change qualities of service").body("slurmdbd_qos_resp"),
    db("DELETE", "qos/{qos}", "resp", edits::delete_qos, "Delete a quality of service"),
    db("GET", "clusters/", "clusters_resp", |call| accounting::show(call, "clusters", &[]), "The cluster"),
    db("GET", "cluster/{cluster_name}", "clusters_resp", |call| accounting::show(call, "clusters", &[]), "The cluster, by name"),
    db("GET", "tres/", "tres_resp", |call| accounting::show(call, "tres", &[]), "Trackable resources"),
    db("GET", "wckeys/", "wckey_resp", accounting::wckeys, "Workload keys").query("name user"),
];

impl Route {
    const fn body(self, body: &'static str) -> Self {
        Self { body, ..self }
    }

    const fn query(self, parameters: &'static str) -> Self {
        Self { parameters, ..self }
    }

    pub fn takes(&self, parameter: &str) -> bool {
        self.parameters.split_ascii_whitespace().any(|each| each == parameter)
    }

    /// The path up to its `{parameter}`, and the name of that.
    pub fn split_path(&self) -> (&'static str, Option<&'static str>) {
        match self.path.split_once('{') {
            Some((start, rest)) => (start, Some(rest.trim_end_matches('}'))),
            None => (self.path.trim_end_matches('/'), None),
        }
    }

    /// Slurm's, so that a client that is generated anew keeps the names of its methods.
    pub fn operation_id(&self, parser: Parser) -> String {
        let subject = match self.path {
            "qos/{qos}" => "single_qos".into(),
            _ => self.split_path().0.trim_end_matches('/').replace('/', "_"),
        };
        format!("{}_{}_{}_{subject}", self.plugin.prefix(), parser.name().replace('.', ""), self.method.to_lowercase())
    }

    /// The key of the list that its answer is.
    pub fn list_key(&self) -> Option<&'static str> {
        schemas::answer_members(self.answer).next().filter(|(_, kind)| kind.starts_with('[')).map(|(key, _)| key)
    }

    /// The keys under which its answer says when it was made.
    pub fn stamps(&self) -> impl Iterator<Item = &'static str> {
        schemas::answer_members(self.answer).map(|(key, _)| key).filter(|key| key.starts_with("last_"))
    }
}

impl Offer {
    pub fn routes(&self) -> impl Iterator<Item = (Parser, &'static Route)> {
        let routes = || ROUTES.iter().filter(|route| self.plugins.contains(&route.plugin));
        self.parsers.iter().flat_map(move |&parser| routes().map(move |route| (parser, route)))
    }

    /// `path` has no slash at its end.
    pub fn find(&self, method: &str, path: &str) -> Option<Found> {
        let [prefix, version, rest] = path.strip_prefix('/')?.splitn(3, '/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let mut routes = self.routes().filter(|(parser, route)| {
            (route.method, route.plugin.prefix(), parser.name()) == (method, prefix, version)
        });
        routes.find_map(|(parser, route)| {
            let name = match route.split_path() {
                (whole, None) => (rest == whole).then_some("")?,
                (start, Some(_)) => rest.strip_prefix(start).filter(|name| !name.is_empty() && !name.contains('/'))?,
            };
            Some(Found { route, parser, name: percent_decode_str(name).decode_utf8_lossy().into() })
        })
    }
}
