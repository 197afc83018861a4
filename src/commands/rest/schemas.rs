//! What the API's objects consist of. Where a table of fields writes or reads an object, its members come from there.
//!
//! A member is written `path:kind`, with dots in the path for objects within objects. A kind is `text` (which may be left
//! out), `integer`, `real`, `flag`, `object`, the name of a schema, or one of these in brackets for a list.

use super::description::{self, Kind};
use crate::commands::accounts::sacctmgr::json::{ASSOCIATION_LIMITS, QOS_LIMITS};
use crate::commands::inspect::job_row::JobRow;
use crate::commands::inspect::{node_fields, partition_fields, reservation_fields, sacct, scontrol, sdiag};
use crate::commands::table::Field;
use crate::commands::table::json::{Parser, Shape};
use crate::model::accounts::Limit;

pub type Member = (String, &'static str);

const OPTIONAL: &str = "uint64_no_val_struct";

/// Each also has `meta`, `errors` and `warnings`, and in the document `openapi_` before its name.
#[rustfmt::skip]
const ANSWERS: &[(&str, &str)] = &[
    ("resp", ""),
    ("job_submit_response", "job_id:integer step_id job_submit_user_msg"),
    ("job_info_resp", "jobs:[job_info] last_backfill:uint64_no_val_struct last_update:uint64_no_val_struct"),
    ("job_state_resp", "jobs:[job_state_resp_job]"),
    ("job_post_response", "results:[object]"),
    ("kill_job_resp", "status:[kill_jobs_resp_job]"),
    ("kill_jobs_resp", "status:[kill_jobs_resp_job]"),
    ("ping_array_resp", "pings:[controller_ping]"),
    ("slurmdbd_ping_resp", "pings:[controller_ping]"),
    ("diag_resp", "statistics:stats_msg"),
    ("licenses_resp", "licenses:[license] last_update:uint64_no_val_struct"),
    ("nodes_resp", "nodes:[node] last_update:uint64_no_val_struct"),
    ("partition_resp", "partitions:[partition_info] last_update:uint64_no_val_struct"),
    ("reservation_resp", "reservations:[reservation_info] last_update:uint64_no_val_struct"),
    ("shares_resp", "shares.shares:[assoc_shares_obj_wrap] shares.total_shares:integer"),
    ("slurmdbd_jobs_resp", "jobs:[job]"),
    ("accounts_resp", "accounts:[account]"),
    ("users_resp", "users:[user]"),
    ("assocs_resp", "associations:[assoc]"),
    ("slurmdbd_qos_resp", "qos:[qos]"),
    ("clusters_resp", "clusters:[cluster_rec]"),
    ("tres_resp", "TRES:[tres]"),
    ("wckey_resp", "wckeys:[wckey]"),
    ("accounts_add_cond_resp", "association_condition:add_cond account.description account.organization"),
    ("accounts_add_cond_resp_str", "added_accounts"),
    ("users_add_cond_resp", "association_condition:add_cond user.adminlevel:[text] user.defaultaccount user.defaultwckey"),
    ("users_add_cond_resp_str", "added_users"),
];

const ENDING: &str = "meta:openapi_meta errors:[openapi_error] warnings:[openapi_warning]";
const CPU_TIMES: &str = "time.user:cpu_time time.system:cpu_time time.total:cpu_time";

#[rustfmt::skip]
const OBJECTS: &[(&str, &str)] = &[
    ("uint16_no_val_struct", "set:flag infinite:flag number:integer"),
    ("uint32_no_val_struct", "set:flag infinite:flag number:integer"),
    ("uint64_no_val_struct", "set:flag infinite:flag number:integer"),
    ("float64_no_val_struct", "set:flag infinite:flag number:real"),
    ("openapi_meta", "plugin.type plugin.name plugin.data_parser plugin.accounting_storage client.source client.user \
        client.group command:[text] slurm.version.major slurm.version.minor slurm.version.micro slurm.release slurm.cluster"),
    ("openapi_error", "description error_number:integer error source"),
    ("openapi_warning", "description source"),
    ("job_submit_req", "script job:job_desc_msg jobs:[job_desc_msg]"),
    ("job_desc_msg", description::OTHER_FIELDS),
    ("job_info", "exit_code:process_exit_code_verbose derived_exit_code:process_exit_code_verbose gres_detail:[text] \
        job_resources:job_res"),
    ("job_res", "select_type:[text] nodes.count:integer nodes.list nodes.allocation:[job_res_node] cpus:integer \
        threads_per_core:uint64_no_val_struct"),
    ("job_res_node", "index:integer name cpus.count:integer memory.allocated:integer sockets:[object]"),
    ("process_exit_code_verbose", "status:[text] return_code:uint64_no_val_struct signal.id:uint64_no_val_struct signal.name"),
    ("job_state_resp_job", "job_id state:[text]"),
    ("kill_jobs_msg", "account flags:[text] job_name job_state:[text] jobs:[text] nodes:[text] partition qos reservation \
        signal user_id user_name wckey"),
    ("kill_jobs_resp_job", "error.string error.code:integer error.message step_id job_id:uint64_no_val_struct federation.sibling"),
    ("controller_ping", "hostname pinged responding:flag latency:integer mode primary:flag"),
    ("stats_msg", "req_time:uint64_no_val_struct req_time_start:uint64_no_val_struct bf_when_last_cycle:uint64_no_val_struct \
        bf_depth_sum:integer bf_cycle_sum:integer rpcs_by_message_type:[stats_msg_rpc] rpcs_by_user:[stats_msg_rpc]"),
    ("stats_msg_rpc", "type_id:integer message_type user_id:integer user count:integer queued:integer dropped:integer \
        cycle_last:integer cycle_max:integer total_time:integer average_time:uint64_no_val_struct"),
    ("license", ""),
    ("node", ""),
    ("update_node_msg", "comment features:[text] features_act:[text] gres name:[text] reason \
        resume_after:uint32_no_val_struct state:[text] weight:uint32_no_val_struct"),
    ("partition_info", ""),
    ("reservation_info", ""),
    ("assoc_shares_obj_wrap", "id:integer cluster name parent partition shares_normalized:float64_no_val_struct \
        shares:uint64_no_val_struct tres.run_seconds:[shares_uint64_tres] tres.group_minutes:[shares_uint64_tres] \
        tres.usage:[shares_float128_tres] effective_usage:float64_no_val_struct usage_normalized:float64_no_val_struct \
        usage:integer fairshare.factor:float64_no_val_struct fairshare.level:float64_no_val_struct type:[text]"),
    ("shares_uint64_tres", "name value:uint64_no_val_struct"),
    ("shares_float128_tres", "name value:real"),
    ("job", "job_id:integer array.job_id:integer array.limits.max.running.tasks:integer array.task_id:uint64_no_val_struct \
        array.task association:assoc_short het.job_id:integer het.job_offset:uint64_no_val_struct wckey.flags:[text] script \
        used_gres hold:flag exit_code:process_exit_code_verbose derived_exit_code:process_exit_code_verbose \
        state.current:[text] required.memory_per_cpu:uint64_no_val_struct required.memory_per_node:uint64_no_val_struct \
        stdin_expanded stdout_expanded stderr_expanded tres.allocated:[tres] tres.requested:[tres] steps:[step]"),
    ("step", "step.id step.name state:[text] exit_code:process_exit_code_verbose time.elapsed:integer \
        time.start:uint64_no_val_struct time.end:uint64_no_val_struct time.suspended:integer nodes.count:integer nodes.range \
        nodes.list:[text] tasks.count:integer tres.requested.max:[tres] tres.requested.average:[tres] \
        tres.requested.total:[tres] tres.allocated:[tres]"),
    ("cpu_time", "seconds:integer microseconds:integer"),
    ("tres", "type name id:integer count:integer"),
    ("assoc_short", "account cluster partition user id:integer"),
    ("coord", "name direct:flag"),
    ("account", "associations:[assoc_short] coordinators:[coord] description name organization flags:[text]"),
    ("user", "administrator_level:[text] associations:[assoc_short] coordinators:[coord] default.account default.wckey \
        flags:[text] name old_name wckeys:[wckey]"),
    ("wckey", "accounting:[object] cluster name user flags:[text]"),
    ("assoc", "account cluster partition user id:integer accounting:[object] comment default.qos flags:[text] is_default:flag \
        lineage max.tres.minutes.total:[tres] parent_account priority:uint64_no_val_struct qos:[text] shares_raw:integer"),
    ("qos", "description flags:[text] id:integer limits.grace_time:integer limits.factor:float64_no_val_struct name \
        preempt.list:[text] preempt.mode:[text] preempt.exempt_time:uint64_no_val_struct priority:uint64_no_val_struct \
        usage_factor:float64_no_val_struct usage_threshold:float64_no_val_struct"),
    ("cluster_rec", "controller.host controller.port:integer flags:[text] name associations.root:assoc_short rpc_version:integer"),
    ("add_cond", "accounts:[text] association:assoc_rec_set clusters:[text] partitions:[text] users:[text] wckeys:[text]"),
    ("assoc_rec_set", "comment defaultqos fairshare:integer grpjobs:uint32_no_val_struct grpsubmitjobs:uint32_no_val_struct \
        grptres:[tres] grptresmins:[tres] grpwall:uint32_no_val_struct maxjobs:uint32_no_val_struct \
        maxsubmitjobs:uint32_no_val_struct maxtresperjob:[tres] maxwalldurationperjob:uint32_no_val_struct parent \
        priority:uint32_no_val_struct qoslevel:[text]"),
];

/// What older versions have in place of the above.
#[rustfmt::skip]
const UP_TO: &[(Parser, &str, &str)] = &[
    (Parser::V40, "job_res", "nodes allocated_cores:integer allocated_cpus:integer allocated_hosts:integer allocated_nodes:[object]"),
    (Parser::V40, "stats_msg_rpc", "type_id:integer message_type user_id:integer user count:integer total_time:integer \
        average_time:integer"),
    (Parser::V41, "openapi_job_submit_response", "job_id:integer step_id job_submit_user_msg result.job_id:integer \
        result.step_id result.job_submit_user_msg"),
];

fn members(text: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    text.split_ascii_whitespace().map(|member| member.split_once(':').unwrap_or((member, "text")))
}

pub fn answer_members(name: &str) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
    let text = ANSWERS.iter().find(|(each, _)| *each == name).map_or("", |(_, text)| text);
    members(text).filter(|(path, _)| !path.contains('.'))
}

/// The name in the document of what a route calls `name`.
pub fn full_name(name: &str) -> String {
    if ANSWERS.iter().any(|(each, _)| *each == name) { format!("openapi_{name}") } else { name.into() }
}

pub fn all(parser: Parser) -> impl Iterator<Item = (String, Vec<Member>)> {
    let answers = ANSWERS.iter().map(|&(name, text)| (name, text, ENDING));
    answers.chain(OBJECTS.iter().map(|&(name, text)| (name, text, ""))).map(move |(name, text, ending)| {
        let name = full_name(name);
        let older = UP_TO.iter().find(|(last, each, _)| parser <= *last && *each == name);
        let text = older.map_or(text, |(_, _, text)| text);
        let mut all: Vec<Member> =
            members(text).chain(members(ending)).map(|(path, kind)| (path.into(), kind)).collect();
        all.extend(from_tables(&name, parser));
        (name, all)
    })
}

/// `sdiag --json` has figures that Slurm's lacks, and clients that are generated from its document may refuse those.
pub fn is_slurms_statistic(key: &str, parser: Parser) -> bool {
    !key.starts_with("commit_") && (parser > Parser::V40 || key != "bf_cycle_max")
}

/// Of two members with the same path, the later counts.
fn from_tables(name: &str, parser: Parser) -> Vec<Member> {
    let written = |text| members(text).map(|(path, kind)| (path.to_owned(), kind)).collect::<Vec<_>>();
    match name {
        "job_desc_msg" => {
            description::FIELDS.iter().map(|&(field, kind, ..)| (field.into(), of_request(field, kind))).collect()
        }
        "job_info" => [of_fields(JobRow::FIELDS), of_fields(JobRow::DETAILS)].concat(),
        "job" => [of_fields(sacct::Record::FIELDS), written(CPU_TIMES)].concat(),
        "step" => written(CPU_TIMES),
        "node" => of_fields(node_fields::FIELDS),
        "partition_info" => of_fields(partition_fields::FIELDS),
        "reservation_info" => of_fields(reservation_fields::FIELDS),
        "license" => of_fields(scontrol::LICENSE_FIELDS),
        "stats_msg" => {
            sdiag::keys().filter(|key| is_slurms_statistic(key, parser)).map(|key| (key.into(), "integer")).collect()
        }
        "assoc" if parser == Parser::V40 => [of_limits("", &ASSOCIATION_LIMITS), written("id:assoc_short")].concat(),
        "assoc" => of_limits("", &ASSOCIATION_LIMITS),
        "qos" => of_limits("limits.", &QOS_LIMITS),
        "assoc_shares_obj_wrap" if parser < Parser::V42 => {
            written("effective_usage:real fairshare.factor:real fairshare.level:real")
        }
        _ => Vec::new(),
    }
}

fn of_fields<R>(fields: &[Field<R>]) -> Vec<Member> {
    let kind = |shape| match shape {
        Shape::Text => "text",
        Shape::Number => "integer",
        Shape::Flag => "flag",
        Shape::List => "[text]",
        Shape::Optional | Shape::Minutes | Shape::Set => OPTIONAL,
    };
    fields.iter().filter_map(|field| field.json).map(|(path, shape)| (path.into(), kind(shape))).collect()
}

fn of_limits(prefix: &str, limits: &[(&str, Limit)]) -> Vec<Member> {
    let kind = |limit: &Limit| if limit.measure().is_by_resource() { "[tres]" } else { OPTIONAL };
    limits.iter().map(|(path, limit)| (format!("{prefix}{path}"), kind(limit))).collect()
}

fn of_request(field: &str, kind: Kind) -> &'static str {
    match kind {
        Kind::Text | Kind::Gpus => "text",
        Kind::Moment if field == "begin_time" => OPTIONAL,
        Kind::Integer | Kind::Moment => "integer",
        Kind::Optional if field.starts_with("memory") => OPTIONAL,
        Kind::Optional => "uint32_no_val_struct",
        Kind::Flag => "flag",
        Kind::Hosts | Kind::Mail => "[text]",
    }
}
