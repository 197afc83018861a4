//! Stands between a value and bincode, and leaves out the fields that are new since format 1.

use std::cell::Cell;

use serde::ser::{
    Error, Serialize, SerializeMap, SerializeSeq, SerializeStruct, SerializeStructVariant, SerializeTuple,
    SerializeTupleStruct, SerializeTupleVariant, Serializer,
};

use super::shapes;
use crate::model::codec::NewFields;
use crate::model::codec::reader::IsBlank;

type Name = &'static str;

/// The encoding of one value.
pub struct Writing {
    new_fields: NewFields,
    /// The type and the field or variant that could not be written.
    too_new: Cell<Option<(Name, Name)>>,
}

impl Writing {
    pub fn new(new_fields: NewFields) -> Self {
        Self { new_fields, too_new: Cell::new(None) }
    }

    pub fn too_new(&self) -> Option<String> {
        self.too_new.get().map(|(name, part)| format!("{name}::{part}"))
    }

    fn refuse<E: Error>(&self, name: Name, part: Name) -> E {
        self.too_new.set(Some((name, part)));
        E::custom("too new")
    }

    fn check_variant<E: Error>(&self, name: Name, index: u32, variant: Name) -> Result<(), E> {
        if shapes::is_new_variant(name, index) { Err(self.refuse(name, variant)) } else { Ok(()) }
    }
}

/// A value, or any of serde's roles in writing one. It hands the `Writing` on to whatever the role hands on.
pub struct Shortened<'a, T>(pub T, pub &'a Writing);

impl<T: Serialize + ?Sized> Serialize for Shortened<'_, &T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Shortened(serializer, self.1))
    }
}

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($argument),*)
        }
    )*};
}

macro_rules! open {
    ($($method:ident($($argument:ident: $type:ty),*) -> $role:ident)*) => {$(
        type $role = Shortened<'a, S::$role>;

        fn $method(self, $($argument: $type),*) -> Result<Self::$role, S::Error> {
            Ok(Shortened(self.0.$method($($argument),*)?, self.1))
        }
    )*};
}

impl<'a, S: Serializer> Serializer for Shortened<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeTupleVariant = Shortened<'a, S::SerializeTupleVariant>;
    type SerializeStruct = Fields<'a, S::SerializeStruct>;
    type SerializeStructVariant = Fields<'a, S::SerializeStructVariant>;

    forward! {
        serialize_bool(value: bool) serialize_char(value: char) serialize_f32(value: f32) serialize_f64(value: f64)
        serialize_i8(value: i8) serialize_i16(value: i16) serialize_i32(value: i32) serialize_i64(value: i64)
        serialize_u8(value: u8) serialize_u16(value: u16) serialize_u32(value: u32) serialize_u64(value: u64)
        serialize_str(value: &str) serialize_bytes(value: &[u8]) serialize_none() serialize_unit()
        serialize_unit_struct(name: Name)
    }

    open! {
        serialize_seq(length: Option<usize>) -> SerializeSeq
        serialize_map(length: Option<usize>) -> SerializeMap
        serialize_tuple(length: usize) -> SerializeTuple
        serialize_tuple_struct(name: Name, length: usize) -> SerializeTupleStruct
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_some(&Shortened(value, self.1))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_struct(name, &Shortened(value, self.1))
    }

    fn serialize_struct(self, name: Name, length: usize) -> Result<Self::SerializeStruct, S::Error> {
        Ok(Fields::new(self.0.serialize_struct(name, length)?, self.1, name))
    }

    fn serialize_unit_variant(self, name: Name, index: u32, variant: Name) -> Result<S::Ok, S::Error> {
        self.1.check_variant(name, index, variant)?;
        self.0.serialize_unit_variant(name, index, variant)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.1.check_variant(name, index, variant)?;
        self.0.serialize_newtype_variant(name, index, variant, &Shortened(value, self.1))
    }

    fn serialize_tuple_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        length: usize,
    ) -> Result<Self::SerializeTupleVariant, S::Error> {
        self.1.check_variant(name, index, variant)?;
        Ok(Shortened(self.0.serialize_tuple_variant(name, index, variant, length)?, self.1))
    }

    fn serialize_struct_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        length: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        self.1.check_variant(name, index, variant)?;
        Ok(Fields::new(self.0.serialize_struct_variant(name, index, variant, length)?, self.1, name))
    }
}

macro_rules! elements {
    ($($role:ident: $($method:ident)*;)*) => {$(
        impl<S: $role> $role for Shortened<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
                self.0.$method(&Shortened(value, self.1))
            })*

            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

elements! {
    SerializeSeq: serialize_element;
    SerializeTuple: serialize_element;
    SerializeTupleStruct: serialize_field;
    SerializeTupleVariant: serialize_field;
    SerializeMap: serialize_key serialize_value;
}

/// The named fields of a struct or a variant.
pub struct Fields<'a, S> {
    serializer: S,
    writing: &'a Writing,
    name: Name,
    lasts: &'static [Name],
    is_past_last: bool,
}

impl<'a, S> Fields<'a, S> {
    fn new(serializer: S, writing: &'a Writing, name: Name) -> Self {
        Self { serializer, writing, name, lasts: shapes::last_fields(name), is_past_last: shapes::is_unit_struct(name) }
    }
}

fn is_blank<T: Serialize + ?Sized>(value: &T) -> bool {
    rmp_serde::to_vec(value).is_ok_and(|bytes| matches!(rmp_serde::from_slice(&bytes), Ok(IsBlank(true))))
}

/// This field of a job or a step changes nothing that it gets, so a request is not refused for it.
const ONLY_SHOWN: Name = "annotations";

macro_rules! fields {
    ($($role:ident)*) => {$(
        impl<S: $role> $role for Fields<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, field: Name, value: &T) -> Result<(), S::Error> {
                if !self.is_past_last {
                    self.is_past_last = self.lasts.contains(&field);
                    self.serializer.serialize_field(field, &Shortened(value, self.writing))
                } else if self.writing.new_fields == NewFields::Refuse && field != ONLY_SHOWN && !is_blank(value) {
                    Err(self.writing.refuse(self.name, field))
                } else {
                    Ok(())
                }
            }

            fn end(self) -> Result<S::Ok, S::Error> {
                self.serializer.end()
            }
        }
    )*};
}

fields!(SerializeStruct SerializeStructVariant);
