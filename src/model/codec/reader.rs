//! Stands between a type and its decoder. It passes over the fields that a newer rota has added, and it counts the
//! memory that lists take, since one byte on the wire can stand for a hundred.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, IgnoredAny, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};

use super::{DecodeError, Decoded, NewFields};

const MOST_LIST_BYTES: usize = 48 << 20;

pub type Names = &'static [&'static str];

/// The decoding of one value.
pub struct Reading {
    new_fields: NewFields,
    /// Which of a type's fields the decoder is to expect.
    fields_sent: fn(&str, Names) -> Names,
    list_bytes: Cell<usize>,
    /// The enum whose variant is being read.
    current_enum: Cell<&'static str>,
    /// The struct that had a field which was refused.
    outgrown: Cell<Option<&'static str>>,
}

impl Reading {
    pub fn new(new_fields: NewFields, fields_sent: fn(&str, Names) -> Names) -> Self {
        let (list_bytes, current_enum, outgrown) = Default::default();
        Self { new_fields, fields_sent, list_bytes, current_enum, outgrown }
    }

    pub fn read<'de, T: Deserialize<'de>, D: Deserializer<'de>>(&self, source: D) -> Result<Decoded<T>, D::Error> {
        let value = watched(PhantomData, self).deserialize(source)?;
        Ok(Decoded { value, list_bytes: self.list_bytes.get() })
    }

    /// Tells what is merely new from what is damaged.
    #[cold]
    pub fn explain(&self, error: impl fmt::Display) -> DecodeError {
        let error = error.to_string();
        let variant = error.strip_prefix("unknown variant `").and_then(|rest| rest.split('`').next());
        match (self.outgrown.get(), variant) {
            (Some(name), _) => DecodeError::Unknown(format!("a new field of {name}")),
            (None, Some(variant)) => {
                DecodeError::Unknown(format!("{}::{:.64}", self.current_enum.get(), variant.escape_debug().to_string()))
            }
            (None, None) => DecodeError::Damaged(format!("{:.200}", error.escape_debug().to_string())),
        }
    }

    fn spend<E: Error>(&self, bytes: usize) -> Result<(), E> {
        self.list_bytes.set(self.list_bytes.get() + bytes.max(1));
        if self.list_bytes.get() > MOST_LIST_BYTES {
            return Err(E::custom(format_args!("its lists are over the limit of {} MiB", MOST_LIST_BYTES >> 20)));
        }
        Ok(())
    }

    #[cold]
    fn pass_new_fields<'de, A: SeqAccess<'de>>(&self, name: &'static str, mut rest: A) -> Result<(), A::Error> {
        while let Some(IsBlank(is_blank)) = rest.next_element()? {
            if !is_blank && self.new_fields == NewFields::Refuse {
                self.outgrown.set(Some(name));
                return Err(A::Error::custom("a new field"));
            }
        }
        Ok(())
    }
}

/// Any of serde's roles. It hands the `Reading` on to whatever the role hands on.
struct Watched<'a, T>(T, &'a Reading);

/// The visitor of a sequence, or its elements. It takes nothing else, so the code with which every struct could be read
/// from a map is never built.
struct Elements<'a, T>(T, &'a Reading, Sequence);

/// What serde visits as a sequence.
#[derive(Clone, Copy)]
enum Sequence {
    Tuple,
    List,
    FieldsOf(&'static str),
}

fn watched<T>(role: T, reading: &Reading) -> Watched<'_, T> {
    Watched(role, reading)
}

fn tuple<T>(role: T, reading: &Reading) -> Elements<'_, T> {
    Elements(role, reading, Sequence::Tuple)
}

fn list<T>(role: T, reading: &Reading) -> Elements<'_, T> {
    Elements(role, reading, Sequence::List)
}

impl<'de, T: DeserializeSeed<'de>> DeserializeSeed<'de> for Watched<'_, T> {
    type Value = T::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        self.0.deserialize(watched(deserializer, self.1))
    }
}

/// Methods that take a visitor last. `$wrap` says whether what it visits can hold more.
macro_rules! forward {
    ($wrap:expr; $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, T::Error> {
            self.0.$method($($argument,)* $wrap(visitor, self.1))
        }
    )*};
}

fn plain<V>(visitor: V, _: &Reading) -> V {
    visitor
}

impl<'de, T: Deserializer<'de>> Deserializer<'de> for Watched<'_, T> {
    type Error = T::Error;

    forward! { plain;
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_bool() deserialize_char()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_f32() deserialize_f64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_str() deserialize_string()
        deserialize_bytes() deserialize_byte_buf() deserialize_unit()
    }

    forward! { watched; deserialize_option() deserialize_map() deserialize_newtype_struct(name: &'static str) }
    forward! { tuple; deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize) }

    forward! { list; deserialize_seq() }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, T::Error> {
        let visitor = Elements(visitor, self.1, Sequence::FieldsOf(name));
        self.0.deserialize_struct(name, (self.1.fields_sent)(name, fields), visitor)
    }

    /// It too may have gained fields.
    fn deserialize_unit_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, T::Error> {
        self.deserialize_struct(name, &[], NoFields)?;
        visitor.visit_unit()
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, T::Error> {
        self.1.current_enum.set(name);
        self.0.deserialize_enum(name, variants, watched(visitor, self.1))
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

impl<'de, T: Visitor<'de>> Visitor<'de> for Watched<'_, T> {
    type Value = T::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<T::Value, E> {
        self.0.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        self.0.visit_some(watched(deserializer, self.1))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        self.0.visit_newtype_struct(watched(deserializer, self.1))
    }

    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<T::Value, A::Error> {
        self.0.visit_map(watched(access, self.1))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<T::Value, A::Error> {
        self.0.visit_enum(watched(access, self.1))
    }
}

impl<'de, T: Visitor<'de>> Visitor<'de> for Elements<'_, T> {
    type Value = T::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<T::Value, A::Error> {
        let value = self.0.visit_seq(Elements(&mut access, self.1, self.2))?;
        if let Sequence::FieldsOf(name) = self.2
            && access.size_hint() != Some(0)
        {
            self.1.pass_new_fields(name, access)?;
        }
        Ok(value)
    }
}

impl<'de, T: SeqAccess<'de>> SeqAccess<'de> for Elements<'_, T> {
    type Error = T::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, T::Error> {
        if let Sequence::List = self.2 {
            self.1.spend(size_of::<S::Value>())?;
        }
        self.0.next_element_seed(watched(seed, self.1))
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }
}

impl<'de, T: MapAccess<'de>> MapAccess<'de> for Watched<'_, T> {
    type Error = T::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, T::Error> {
        self.1.spend(size_of::<S::Value>())?;
        self.0.next_key_seed(watched(seed, self.1))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, T::Error> {
        self.1.spend(size_of::<S::Value>())?;
        self.0.next_value_seed(watched(seed, self.1))
    }
}

impl<'de, 'a, T: EnumAccess<'de>> EnumAccess<'de> for Watched<'a, T> {
    type Error = T::Error;
    type Variant = Watched<'a, T::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), T::Error> {
        self.0.variant_seed(seed).map(|(value, variant)| (value, watched(variant, self.1)))
    }
}

impl<'de, T: VariantAccess<'de>> VariantAccess<'de> for Watched<'_, T> {
    type Error = T::Error;

    fn unit_variant(self) -> Result<(), T::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, T::Error> {
        self.0.newtype_variant_seed(watched(seed, self.1))
    }

    forward! { tuple; tuple_variant(length: usize) }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, T::Error> {
        let name = self.1.current_enum.get();
        self.0.struct_variant((self.1.fields_sent)(name, fields), Elements(visitor, self.1, Sequence::FieldsOf(name)))
    }
}

struct NoFields;

impl<'de> Visitor<'de> for NoFields {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a struct")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> Result<(), A::Error> {
        Ok(())
    }
}

/// Reads any value, and keeps only whether it is `None`, false, zero or empty.
pub struct IsBlank(pub bool);

impl<'de> Deserialize<'de> for IsBlank {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(Self(true)).map(Self)
    }
}

macro_rules! blank_if_default {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<bool, E> {
            Ok(value == <$type>::default())
        }
    )*};
}

impl<'de> Visitor<'de> for IsBlank {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    blank_if_default! { visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) visit_bytes(&[u8]) }

    fn visit_unit<E: Error>(self) -> Result<bool, E> {
        Ok(true)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<bool, A::Error> {
        let is_empty = elements.size_hint() == Some(0);
        IgnoredAny.visit_seq(elements).map(|_| is_empty)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<bool, A::Error> {
        let is_empty = entries.size_hint() == Some(0);
        IgnoredAny.visit_map(entries).map(|_| is_empty)
    }
}
