//! Counts what the elements of decoded lists take in memory, which bincode's own limit does not: one byte on the wire
//! can stand for a hundred.

use std::cell::Cell;
use std::marker::PhantomData;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

const BUDGET: usize = 48 << 20;

/// Decodes as `T` does, and fails once its lists and maps hold more than `BUDGET` bytes.
pub struct Bounded<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Bounded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        counted(PhantomData, &Cell::new(BUDGET)).deserialize(deserializer).map(Self)
    }
}

/// Any of serde's roles, with the bytes that are left. It hands itself on to whatever the role hands on.
struct Counted<'a, T>(T, &'a Cell<usize>, IsList);

/// The fields of a struct are visited like a list too, but take no memory of their own.
type IsList = bool;

fn counted<T>(role: T, left: &Cell<usize>) -> Counted<'_, T> {
    Counted(role, left, false)
}

fn list<T>(role: T, left: &Cell<usize>) -> Counted<'_, T> {
    Counted(role, left, true)
}

impl<T> Counted<'_, T> {
    fn spend<Element, E: Error>(&self) -> Result<(), E> {
        let too_much = || E::custom(format_args!("its lists are over the limit of {} MiB", BUDGET >> 20));
        self.1.get().checked_sub(size_of::<Element>().max(1)).map(|left| self.1.set(left)).ok_or_else(too_much)
    }
}

impl<'de, T: DeserializeSeed<'de>> DeserializeSeed<'de> for Counted<'_, T> {
    type Value = T::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        self.0.deserialize(counted(deserializer, self.1))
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

fn plain<V>(visitor: V, _: &Cell<usize>) -> V {
    visitor
}

type Names = &'static [&'static str];

impl<'de, T: Deserializer<'de>> Deserializer<'de> for Counted<'_, T> {
    type Error = T::Error;

    forward! { plain;
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_bool() deserialize_char()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_f32() deserialize_f64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_str() deserialize_string()
        deserialize_bytes() deserialize_byte_buf() deserialize_unit() deserialize_unit_struct(name: &'static str)
    }

    forward! { counted;
        deserialize_option() deserialize_map() deserialize_tuple(length: usize)
        deserialize_newtype_struct(name: &'static str) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: Names) deserialize_enum(name: &'static str, variants: Names)
    }

    forward! { list; deserialize_seq() }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

impl<'de, T: Visitor<'de>> Visitor<'de> for Counted<'_, T> {
    type Value = T::Value;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<T::Value, E> {
        self.0.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        self.0.visit_some(counted(deserializer, self.1))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        self.0.visit_newtype_struct(counted(deserializer, self.1))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, access: A) -> Result<T::Value, A::Error> {
        self.0.visit_seq(Counted(access, self.1, self.2))
    }

    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<T::Value, A::Error> {
        self.0.visit_map(counted(access, self.1))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<T::Value, A::Error> {
        self.0.visit_enum(counted(access, self.1))
    }
}

impl<'de, T: SeqAccess<'de>> SeqAccess<'de> for Counted<'_, T> {
    type Error = T::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, T::Error> {
        if self.2 {
            self.spend::<S::Value, T::Error>()?;
        }
        self.0.next_element_seed(counted(seed, self.1))
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }
}

impl<'de, T: MapAccess<'de>> MapAccess<'de> for Counted<'_, T> {
    type Error = T::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, T::Error> {
        self.spend::<S::Value, T::Error>()?;
        self.0.next_key_seed(counted(seed, self.1))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, T::Error> {
        self.spend::<S::Value, T::Error>()?;
        self.0.next_value_seed(counted(seed, self.1))
    }
}

impl<'de, 'a, T: EnumAccess<'de>> EnumAccess<'de> for Counted<'a, T> {
    type Error = T::Error;
    type Variant = Counted<'a, T::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), T::Error> {
        self.0.variant_seed(seed).map(|(value, variant)| (value, counted(variant, self.1)))
    }
}

impl<'de, T: VariantAccess<'de>> VariantAccess<'de> for Counted<'_, T> {
    type Error = T::Error;

    fn unit_variant(self) -> Result<(), T::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, T::Error> {
        self.0.newtype_variant_seed(counted(seed, self.1))
    }

    forward! { counted; tuple_variant(length: usize) struct_variant(fields: Names) }
}
