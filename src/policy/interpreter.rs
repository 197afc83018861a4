//! One loaded script, and a call of it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use mlua::{Function, IntoLua, Lua, LuaString, MetaMethod, Table, UserData, UserDataMethods, Value};
use tracing::{debug, info, trace, warn};

use super::records::{OF_PARTITION, Record};
use super::values::Datum;
use super::{Description, MEMORY_LIMIT, Question, Site, Verdict, codes, fields, past_its_limits};
use crate::model::FailureKind;
use crate::model::text::duration;

pub const NAME: &str = "job_submit.lua";
pub const FUNCTIONS: [&str; 2] = ["slurm_job_submit", "slurm_job_modify"];
/// Of the lines for the user in one call, and of the bytes of each.
const MOST_MESSAGES: usize = 1000;
const LONGEST_MESSAGE: usize = 4096;

pub struct Interpreter {
    lua: Lua,
    call: Rc<RefCell<Call>>,
}

/// What the script works on. Its `job_desc` is only a way in, so one that it keeps for later does no harm.
#[derive(Default)]
struct Call {
    description: Description,
    messages: Vec<String>,
    /// The first value that a field could not take.
    mistake: Option<String>,
    /// Those that rota lacks, and that the log has named.
    unknown: HashSet<String>,
}

impl Call {
    fn lacks(&mut self, what: String) {
        if self.unknown.len() < MOST_MESSAGES && self.unknown.insert(what.clone()) {
            warn!("{NAME}: {}", what.escape_debug());
        }
    }
}

struct JobDescription(Rc<RefCell<Call>>);
struct Variables(Rc<RefCell<Call>>);

impl UserData for JobDescription {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_meta_method(MetaMethod::Index, |lua, Self(call), name: String| {
            let read = fields::find(&name).map(|field| (field.read)(&call.borrow().description));
            match (read, name.as_str()) {
                (Some(value), _) => value.into_lua(lua),
                (_, "environment") => Variables(call.clone()).into_lua(lua),
                (_, "argv") => {
                    let call = call.borrow();
                    let words = fields::arguments(&call.description).into_iter().map(|word| Datum::text(Some(word)));
                    lua.create_table_from((0..).zip(words)).map(Value::Table)
                }
                _ => {
                    call.borrow_mut().lacks(format!("rota has no job_desc.{name}, so it is nil"));
                    Ok(Value::Nil)
                }
            }
        });
        methods.add_meta_method(MetaMethod::NewIndex, |_, Self(call), (name, value): (String, Datum)| {
            let call = &mut *call.borrow_mut();
            match fields::find(&name).and_then(|field| field.write) {
                Some(write) => {
                    let mistake =
                        write(&mut call.description, &value).err().map(|cause| format!("job_desc.{name}: {cause}"));
                    call.mistake = call.mistake.take().or(mistake);
                }
                None => call.lacks(format!("setting job_desc.{name} has no effect in rota")),
            }
            Ok(())
        });
    }
}

impl UserData for Variables {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        fn value<'a>(variable: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
            variable.strip_prefix(name)?.strip_prefix(b"=")
        }
        methods.add_meta_method(MetaMethod::Index, |lua, Self(call), name: LuaString| {
            let call = call.borrow();
            let mut all = call.description.batch.iter().flat_map(|(_, context)| &context.variables);
            all.find_map(|variable| value(variable, &name.as_bytes())).map(|value| lua.create_string(value)).transpose()
        });
        methods.add_meta_method(MetaMethod::NewIndex, |_, Self(call), (name, new): (LuaString, Datum)| {
            let (call, name) = (&mut *call.borrow_mut(), name.as_bytes());
            let Some((_, context)) = &mut call.description.batch else {
                call.lacks("only a new batch job has an environment that can be set".into());
                return Ok(());
            };
            context.variables.retain(|variable| value(variable, &name).is_none());
            let variable = [&name[..], b"=", &new.to_bytes().unwrap_or_default()].concat();
            context.variables.extend((new != Datum::Nil).then(|| variable.into()));
            Ok(())
        });
    }
}

impl UserData for Record {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_meta_method(MetaMethod::Index, |_, record, name: String| Ok(record.read(&name)));
    }
}

/// As Lua's own loader does, this passes over a byte order mark and a `#!` line, and keeps the lines' numbers.
pub fn compile(lua: &Lua, source: &[u8]) -> mlua::Result<Function> {
    let source = source.strip_prefix(b"\xef\xbb\xbf").unwrap_or(source);
    let comment: &[u8] = if source.starts_with(b"#") { b"--" } else { b"" };
    lua.load([comment, source].concat()).set_name(format!("={NAME}")).into_function()
}

/// The message with its line, and without the stack.
pub fn first_line(error: &mlua::Error) -> String {
    let text = error.to_string();
    let line = text.lines().next().unwrap_or_default();
    line.trim_start_matches("syntax error: ").trim_start_matches("runtime error: ").into()
}

impl Interpreter {
    /// With the standard library and the `slurm` table, and no script yet.
    pub fn bare() -> mlua::Result<Self> {
        // SAFETY: the script is the administrator's, and may load C modules. It has this process to itself.
        let lua = unsafe { Lua::unsafe_new() };
        lua.set_memory_limit(MEMORY_LIMIT)?;
        let (call, slurm) = (Rc::<RefCell<Call>>::default(), lua.create_table_from(codes::constants())?);
        let log = lua.create_function(|_, (level, text): (i32, LuaString)| {
            let text = text.to_string_lossy().trim_end().replace(char::is_control, " ");
            match level {
                ..0 => warn!("{NAME}: {text}"),
                0 => info!("{NAME}: {text}"),
                1..=2 => debug!("{NAME}: {text}"),
                _ => trace!("{NAME}: {text}"),
            }
            Ok(())
        })?;
        let told = call.clone();
        let tell = lua.create_function(move |_, text: LuaString| {
            let (messages, text) = (&mut told.borrow_mut().messages, text.to_string_lossy());
            let lines = text.lines().map(|line| line[..line.floor_char_boundary(LONGEST_MESSAGE)].to_owned());
            messages.extend(lines.take(MOST_MESSAGES - messages.len()));
            Ok(())
        })?;
        let minutes = |text: &str| Datum::minutes(duration::parse_limit(text).ok());
        slurm.set("time_str2mins", lua.create_function(move |_, text: String| Ok(minutes(&text)))?)?;
        lua.load(include_str!("prelude.lua")).set_name("=rota").call::<()>((&slurm, log, tell))?;
        lua.globals().set("slurm", slurm)?;
        Ok(Self { lua, call })
    }

    pub fn load(source: &[u8], site: &Site) -> mlua::Result<Self> {
        let interpreter = Self::bare()?;
        interpreter.slurm()?.set("CLUSTER_NAME", site.cluster.as_str())?;
        compile(&interpreter.lua, source)?.call::<()>(())?;
        match FUNCTIONS.iter().find(|name| interpreter.lua.globals().get::<Function>(**name).is_err()) {
            Some(name) => Err(mlua::Error::runtime(format!("{NAME} has no function {name}"))),
            None => Ok(interpreter),
        }
    }

    pub fn lua(&self) -> &Lua {
        &self.lua
    }

    pub fn slurm(&self) -> mlua::Result<Table> {
        self.lua.globals().get("slurm")
    }

    /// As in Slurm, an error lets the job through with what the script had done to it by then.
    pub fn judge(&self, Question { description, record }: Question, site: &Site) -> Verdict {
        let (uid, own) = (description.user.uid, JobDescription(self.call.clone()));
        self.call.borrow_mut().description = description;
        let returned = self.partitions(site).and_then(|partitions| match record {
            None => self.lua.globals().get::<Function>(FUNCTIONS[0])?.call::<Value>((own, partitions, uid)),
            Some((job, priority)) => self.lua.globals().get::<Function>(FUNCTIONS[1])?.call((
                own,
                Record::new(job, priority),
                partitions,
                uid,
            )),
        });
        let refusal = match returned.map(|value| self.lua.coerce_number(value).ok().flatten()) {
            Ok(Some(code)) => codes::refusal(code as i64),
            Ok(None) => {
                self.call.borrow_mut().lacks("it returned no number, so the job is let through".into());
                None
            }
            Err(error)
                if error.chain().any(|cause| matches!(cause.downcast_ref(), Some(mlua::Error::MemoryError(_)))) =>
            {
                let cause = format!("took more than {} MB of memory", MEMORY_LIMIT >> 20);
                warn!("{NAME} {cause}, so a request of uid {uid} is refused");
                Some(past_its_limits(&cause))
            }
            Err(error) => {
                warn!("{}; the job is let through", first_line(&error).escape_debug());
                None
            }
        };
        let call = &mut *self.call.borrow_mut();
        let mistake = call
            .mistake
            .take()
            .map(|cause| FailureKind::Other(format!("The site's {NAME} set a wrong value")).because(cause));
        let (description, messages) = (std::mem::take(&mut call.description), std::mem::take(&mut call.messages));
        Verdict { description, refusal: refusal.or(mistake), messages }
    }

    /// Made anew for each call, as a script may change it. Each partition's fields are worked out when they are read.
    fn partitions(&self, site: &Site) -> mlua::Result<Table> {
        let closed = self.call.borrow().description.closed_partitions.clone();
        let open = site.partitions.iter().filter(|each| !closed.contains(&each.name));
        self.lua
            .create_table_from(open.map(|each| (each.name.as_str(), PartitionFields(each.clone(), self.call.clone()))))
    }
}

struct PartitionFields(std::sync::Arc<crate::model::Partition>, Rc<RefCell<Call>>);

impl UserData for PartitionFields {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_meta_method(MetaMethod::Index, |_, Self(partition, call), name: String| {
            let field = OF_PARTITION.iter().find(|(own, _)| *own == name);
            if field.is_none() {
                call.borrow_mut().lacks(format!("rota has no field {name} of a partition, so it is nil"));
            }
            Ok(field.map(|(_, read)| read(partition)))
        });
    }
}
