//! Makes up values of any type by answering its `Deserialize`, and writes down the shape that was asked for.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::value::{Error, U32Deserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};

type Names = &'static [&'static str];

/// Every option is filled, every list has one element, and each enum takes its variants in turn.
#[derive(Default)]
pub struct Tracer {
    /// A line for each struct and for each variant.
    pub shapes: BTreeSet<String>,
    /// For each enum, by its name in Rust: whose turn it is, counted without end, and how many variants it has.
    turns: BTreeMap<&'static str, (usize, usize)>,
    /// The shapes of the values that have been made and that their containers have yet to take.
    made: Vec<String>,
    /// How many variants have had their first turn.
    progress: usize,
    /// Neighbouring fields get different values, so that swapping them shows.
    counter: u8,
    /// How many fields to make of a struct or variant, by its name and that of its first field. All, if it is not here.
    field_counts: BTreeMap<(String, String), usize>,
}

impl Tracer {
    /// Makes only the fields that these shapes have, as a peer that knows no others would send.
    pub fn as_far_as(shapes: &BTreeSet<String>) -> Self {
        let count = |shape: &String| {
            let (name, fields) = shape.split_once('(')?;
            let first = fields.split_once(": ").map_or("", |(first, _)| first);
            Some(((name.into(), first.into()), fields.matches(": ").count()))
        };
        Self { field_counts: shapes.iter().filter_map(count).collect(), ..Self::default() }
    }

    fn fields<'de, V: Visitor<'de>>(&mut self, name: &str, fields: Names, visitor: V) -> Result<V::Value, Error> {
        let count_for = |first: &str| self.field_counts.get(&(name.into(), first.into())).copied();
        let count = fields.first().and_then(|first| count_for(first)).or(count_for("")).unwrap_or(fields.len());
        self.named(name, fields, |tracer| visitor.visit_seq(Elements(tracer, count)))
    }

    /// Values that between them have every variant of every enum that `T` can hold.
    pub fn samples<T: DeserializeOwned>(&mut self) -> Vec<T> {
        let mut samples = Vec::new();
        while samples.is_empty() || self.turns.values().any(|(met, all)| met < all) {
            let (before, value) = (self.progress, T::deserialize(&mut *self).unwrap());
            if samples.is_empty() || self.progress > before {
                samples.push(value);
            }
        }
        samples
    }

    /// The shape of the value that was made last.
    pub fn last_shape(&self) -> &str {
        self.made.last().unwrap()
    }

    fn next(&mut self, shape: &str) -> u8 {
        self.made.push(shape.into());
        self.counter = self.counter % 100 + 1;
        self.counter
    }

    /// Runs `visit`, and returns the shapes of the parts that it made, each after its field's name.
    fn parts<T>(&mut self, fields: Names, visit: impl FnOnce(&mut Self) -> Result<T, Error>) -> (T, String) {
        let depth = self.made.len();
        let value = visit(self).unwrap_or_else(|error| panic!("{error}\n{}", super::shapes::RULES));
        let named = |(index, shape): (usize, String)| {
            fields.get(index).map_or(shape.clone(), |name| format!("{name}: {shape}"))
        };
        (value, self.made.drain(depth..).enumerate().map(named).collect::<Vec<_>>().join(", "))
    }

    fn anonymous<T>(&mut self, kind: &str, visit: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let (value, parts) = self.parts(&[], visit);
        self.made.push(format!("{kind}({parts})"));
        Ok(value)
    }

    fn named<T>(
        &mut self,
        name: &str,
        fields: Names,
        visit: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (value, parts) = self.parts(fields, visit);
        self.shapes.insert(format!("{name}({parts})"));
        self.made.push(name.split(' ').next().unwrap().into());
        Ok(value)
    }
}

macro_rules! numbers {
    ($($method:ident $visit:ident $type:ty,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.next(stringify!($type)) as $type)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Tracer {
    type Error = Error;

    numbers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64, deserialize_f32 visit_f32 f32,
        deserialize_f64 visit_f64 f64, deserialize_char visit_char char,
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        panic!("{} has no fixed shape", std::any::type_name::<V::Value>())
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.next("bool") < 50)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(format!("t{}", self.next("text")))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    /// As many as a `BlobId` takes.
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bytes(&[self.next("bytes"); 32])
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bytes(&[self.next("bytes")])
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.anonymous("", |_| visitor.visit_unit())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.anonymous("option", |tracer| visitor.visit_some(tracer))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.anonymous("list", |tracer| visitor.visit_seq(Elements(tracer, 1)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.anonymous("map", |tracer| visitor.visit_map(Elements(tracer, 1)))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.anonymous("", |tracer| visitor.visit_seq(Elements(tracer, length)))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        self.named(name, &[], |_| visitor.visit_unit())
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        self.named(name, &[], |tracer| visitor.visit_newtype_struct(tracer))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.named(name, &[], |tracer| visitor.visit_seq(Elements(tracer, length)))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &str, fields: Names, visitor: V) -> Result<V::Value, Error> {
        self.fields(name, fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, name: &str, variants: Names, visitor: V) -> Result<V::Value, Error> {
        // The first two messages to a shepherd come from the agent that started it, and so from the same release.
        let first = if name == "ToShepherd" { 2 } else { 0 };
        let (key, all) = (std::any::type_name::<V::Value>(), variants.len() - first);
        let (turn, before) = (self.turns.entry(key).or_insert((0, all)).0, self.progress);
        let index = first + turn % all;
        let value = visitor.visit_enum(Variant(self, index as u32, format!("{name} {index:02} {}", variants[index])));
        // A variant keeps its turn for as long as there is something new inside it.
        if self.progress == before {
            self.progress += usize::from(turn < all);
            self.turns.insert(key, (turn + 1, all));
        }
        value
    }
}

struct Elements<'a>(&'a mut Tracer, usize);

impl<'de> SeqAccess<'de> for Elements<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(left) = self.1.checked_sub(1) else { return Ok(None) };
        self.1 = left;
        seed.deserialize(&mut *self.0).map(Some)
    }
}

impl<'de> MapAccess<'de> for Elements<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.0)
    }
}

struct Variant<'a>(&'a mut Tracer, u32, String);

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(U32Deserializer::new(self.1))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        self.0.named(&self.2, &[], |_| Ok(()))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        self.0.named(&self.2, &[], |tracer| seed.deserialize(tracer))
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.0.named(&self.2, &[], |tracer| visitor.visit_seq(Elements(tracer, length)))
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Error> {
        self.0.fields(&self.2, fields, visitor)
    }
}
