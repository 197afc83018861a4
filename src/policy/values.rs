//! Values as Slurm's scripts know them: unset text is nil, and an unset number is a marker.

use mlua::{FromLua, IntoLua, Lua, Value};

use crate::model::text::duration::MINUTE;
use crate::model::{Bytes, Name, Seconds, TimeLimit};

pub const NO_VAL: i64 = 0xffff_fffe;
pub const NO_VAL16: i64 = 0xfffe;
pub const NO_VAL8: i64 = 0xfe;
pub const INFINITE: i64 = 0xffff_ffff;
/// These two fit no integer of Lua's.
pub const NO_VAL64: f64 = u64::MAX as f64;
pub const MEM_PER_CPU: f64 = (1_u64 << 63) as f64;
/// What `nice` is for a job that is neither nice nor pushy.
pub const NICE_OFFSET: i64 = 1 << 31;

#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    Nil,
    Integer(i64),
    Real(f64),
    Text(Vec<u8>),
}

impl Datum {
    pub fn text(text: Option<impl AsRef<[u8]>>) -> Self {
        text.filter(|text| !text.as_ref().is_empty()).map_or(Self::Nil, |text| Self::Text(text.as_ref().into()))
    }

    pub fn name(name: Option<&Name>) -> Self {
        Self::text(name.map(Name::as_str))
    }

    pub fn count(count: Option<impl Into<i64>>, unset: i64) -> Self {
        Self::Integer(count.map_or(unset, Into::into))
    }

    pub fn megabytes(size: Option<u64>) -> Self {
        size.map_or(Self::Nil, |size| Self::Integer(size as i64))
    }

    pub fn minutes(limit: Option<TimeLimit>) -> Self {
        Self::count(
            limit.map(|limit| limit.seconds().map_or(INFINITE, |seconds| (seconds + MINUTE - 1) / MINUTE)),
            NO_VAL,
        )
    }

    /// `None` for nil and for an empty text.
    pub fn to_bytes(&self) -> Option<Bytes> {
        let bytes = match self {
            Self::Nil => return None,
            Self::Integer(number) => number.to_string().into_bytes(),
            Self::Real(number) => number.to_string().into_bytes(),
            Self::Text(text) => text.clone(),
        };
        (!bytes.is_empty()).then(|| bytes.into())
    }

    pub fn to_name(&self) -> Option<Name> {
        self.to_bytes().map(|bytes| String::from_utf8_lossy(&bytes).into())
    }

    pub fn to_real(&self) -> Result<Option<f64>, String> {
        match self {
            Self::Nil => Ok(None),
            Self::Integer(number) => Ok(Some(*number as f64)),
            Self::Real(number) => Ok(Some(*number)),
            Self::Text(text) => {
                let text = String::from_utf8_lossy(text);
                text.trim().parse().map(Some).map_err(|_| format!("`{text}` is no number"))
            }
        }
    }

    /// Without its fraction. `None` for nil and for the markers of an unset number.
    pub fn to_number<T: TryFrom<i64>>(&self) -> Result<Option<T>, String> {
        let is_set = |number: &f64| ![NO_VAL as f64, NO_VAL64].contains(number);
        let fitted = |number: f64| T::try_from(number as i64).map_err(|_| format!("{number} is out of range"));
        self.to_real()?.filter(is_set).map(fitted).transpose()
    }

    /// For a field of 16 bits. Zero is unset too.
    pub fn to_small_count(&self) -> Result<Option<u32>, String> {
        Ok(self.to_number::<u32>()?.filter(|&count| count > 0 && i64::from(count) != NO_VAL16))
    }

    pub fn to_count(&self) -> Result<Option<u32>, String> {
        Ok(self.to_number::<u32>()?.filter(|&count| count > 0))
    }

    pub fn to_flag(&self) -> Result<Option<bool>, String> {
        Ok(self.to_number::<i64>()?.filter(|&number| number != NO_VAL16).map(|number| number != 0))
    }

    /// From minutes, of which zero is no limit.
    pub fn to_limit(&self) -> Result<Option<TimeLimit>, String> {
        let limit = |minutes: u32| match Seconds::from(minutes) {
            0 | INFINITE => TimeLimit::Unlimited,
            minutes => TimeLimit::of(minutes * MINUTE),
        };
        Ok(self.to_number()?.map(limit))
    }
}

impl IntoLua for Datum {
    fn into_lua(self, lua: &Lua) -> mlua::Result<Value> {
        Ok(match self {
            Self::Nil => Value::Nil,
            Self::Integer(number) => Value::Integer(number),
            Self::Real(number) => Value::Number(number),
            Self::Text(text) => Value::String(lua.create_string(text)?),
        })
    }
}

impl FromLua for Datum {
    fn from_lua(value: Value, _: &Lua) -> mlua::Result<Self> {
        Ok(match value {
            Value::Nil => Self::Nil,
            Value::Boolean(yes) => Self::Integer(yes.into()),
            Value::Integer(number) => Self::Integer(number),
            Value::Number(number) => Self::Real(number),
            Value::String(text) => Self::Text(text.as_bytes().to_vec()),
            other => return Err(mlua::Error::runtime(format!("a job's field cannot be a {}", other.type_name()))),
        })
    }
}
