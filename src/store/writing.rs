//! A write transaction that can list the rows it changes, so that other controllers can make the same commit without
//! knowing what it means.

use std::cell::RefCell;
use std::ops::{Deref, Range};

use redb::{AccessGuard, ReadableTable, TableDefinition, TableHandle, WriteTransaction};
use serde::{Deserialize, Serialize};

use super::Result;
use super::tables::Table;
use crate::model::{Bytes, Name, codec};

/// Runs of rows, in the order in which they were written.
#[derive(Default, Serialize, Deserialize)]
pub struct Writes(Vec<Run>);

#[derive(Serialize, Deserialize)]
struct Run {
    table: Name,
    /// Each key with its value, or with `None` if it is removed.
    rows: Vec<(Bytes, Option<Bytes>)>,
}

impl Writes {
    pub(super) fn push(&mut self, table: &str, key: &[u8], value: Option<&[u8]>) {
        let row = (Bytes::from(key), value.map(Bytes::from));
        match self.0.last_mut().filter(|run| run.table == table) {
            Some(run) => run.rows.push(row),
            None => self.0.push(Run { table: table.into(), rows: vec![row] }),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        codec::encode(self)
    }

    /// Tables go by their names, so a controller keeps those of a newer release too.
    pub(super) fn replay(encoded: &[u8], transaction: &WriteTransaction) -> Result<()> {
        for run in codec::decode::<Self>(encoded)?.0 {
            let mut table = transaction.open_table(TableDefinition::<&[u8], &[u8]>::new(&run.table))?;
            for (key, value) in &run.rows {
                match value {
                    Some(value) => table.insert(&key[..], &value[..])?,
                    None => table.remove(&key[..])?,
                };
            }
        }
        Ok(())
    }
}

pub struct Writing<'a> {
    pub(super) transaction: &'a WriteTransaction,
    pub(super) list: Option<&'a RefCell<Writes>>,
}

impl<'a> Writing<'a> {
    pub fn open_table(&self, table: Table) -> Result<Rows<'a>> {
        Ok(Rows { table: self.transaction.open_table(table)?, list: self.list })
    }
}

type Raw = &'static [u8];

/// It reads as redb's table does. There is no `DerefMut`, so no write gets past the list.
pub struct Rows<'a> {
    table: redb::Table<'a, Raw, Raw>,
    list: Option<&'a RefCell<Writes>>,
}

impl<'a> Deref for Rows<'a> {
    type Target = redb::Table<'a, Raw, Raw>;

    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl Rows<'_> {
    /// Returns the value that it replaces.
    pub fn insert(&mut self, key: &[u8], value: &[u8]) -> Result<Option<AccessGuard<'_, Raw>>> {
        self.note(key, Some(value));
        Ok(self.table.insert(key, value)?)
    }

    pub fn remove(&mut self, key: &[u8]) -> Result<Option<AccessGuard<'_, Raw>>> {
        self.note(key, None);
        Ok(self.table.remove(key)?)
    }

    pub fn remove_range(&mut self, keys: Range<&[u8]>) -> Result<()> {
        if self.list.is_some() {
            for row in self.table.range(keys.clone())? {
                self.note(row?.0.value(), None);
            }
        }
        Ok(self.table.retain_in(keys, |_, _| false)?)
    }

    fn note(&self, key: &[u8], value: Option<&[u8]>) {
        if let Some(list) = self.list {
            list.borrow_mut().push(self.table.name(), key, value);
        }
    }
}
