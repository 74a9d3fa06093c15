//! What a transaction's DDL means for captured tables.
//!
//! Decoding passes on no catalog changes, but it does say which caches they invalidate. The
//! catalog rows that the transaction has replaced are still there, and tell what was before. So
//! nothing has to be remembered from one transaction, or one worker, to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use pgrx::pg_sys::{self, Oid};

use crate::catalog::{self, Author, Class, Dependent, Version};
use crate::describe::{self, Cause, Coverage, Reload};
use crate::station;

#[derive(Default)]
pub struct Invalidated {
    pub relations: BTreeSet<u32>,
    pub enums: bool,
    pub schemas: bool,
}

pub struct Effects {
    pub reloads: Vec<Reload>,
    /// The captured roots whose definitions may be new.
    pub changed: Vec<Class>,
}

struct Inquiry<'a> {
    author: &'a Author,
    /// The tables that the transaction has journalled changes of.
    written: &'a BTreeSet<u32>,
    earlier_schemas: HashMap<Oid, String>,
    reloads: Vec<Reload>,
    changed: BTreeMap<u32, Class>,
}

pub fn effects(
    author: &Author,
    invalidated: &Invalidated,
    rewritten: &BTreeSet<u32>,
    written: &BTreeSet<u32>,
) -> Effects {
    let mut inquiry = Inquiry {
        author,
        written,
        earlier_schemas: HashMap::new(),
        reloads: Vec::new(),
        changed: BTreeMap::new(),
    };
    let mut relations = invalidated.relations.clone();
    if invalidated.schemas {
        inquiry.earlier_schemas = catalog::earlier_schemas(author).into_iter().collect();
        for (schema, name) in &inquiry.earlier_schemas {
            if *name != catalog::schema_name(*schema) {
                relations.extend(catalog::relations_in(*schema).iter().map(|it| it.to_u32()));
            }
        }
    }
    for &relation in relations.range(pg_sys::FirstNormalObjectId..) {
        station::attend();
        inquiry.relation(relation.into());
    }
    for class in rewritten
        .iter()
        .filter_map(|it| catalog::class((*it).into()))
    {
        inquiry.reload(&class, Cause::Rewrite);
    }
    if invalidated.enums {
        inquiry.enums();
    }
    Effects {
        reloads: inquiry.reloads,
        changed: inquiry.changed.into_values().collect(),
    }
}

fn is_created(versions: &[Version<Class>]) -> bool {
    !versions.is_empty() && versions.iter().all(|version| version.inserted)
}

/// Whether it is a captured table in its own right.
fn stands_alone(class: &Class) -> bool {
    !class.is_partition && describe::coverage(class) == Coverage::Covered
}

impl Inquiry<'_> {
    fn reload(&mut self, class: &Class, cause: Cause) {
        let root = describe::covering_root(class);
        self.reloads.extend(root.map(|it| Reload::new(&it, cause)));
    }

    fn note_changed(&mut self, class: &Class) {
        let root = describe::covering_root(class);
        self.changed.extend(root.map(|it| (it.oid.to_u32(), it)));
    }

    fn relation(&mut self, oid: Oid) {
        let (now, versions) = (
            catalog::class(oid),
            catalog::class_versions(self.author, oid),
        );
        let before = match versions.iter().find(|version| !version.inserted) {
            Some(original) => Some(&original.row),
            None => now.as_ref().filter(|_| versions.is_empty()),
        };
        if let Some(before) = before {
            self.name(before, now.as_ref());
        }
        let Some(now) = &now else { return };
        self.note_changed(now);
        if now.kind == pg_sys::RELKIND_PARTITIONED_TABLE {
            self.partitions(now);
        }
        // While it was unlogged, anything may have happened to it.
        if versions
            .iter()
            .any(|it| it.row.persistence != now.persistence)
        {
            let cause = match now.is_partition {
                true => Cause::Partitions,
                false => Cause::Renamed,
            };
            self.reload(&describe::root(now), cause);
        }
        let Some(before) = before else { return };
        // CLUSTER and its like write a new column's default into the rows, unseen, and forget it.
        if before.columns != now.columns && before.file != now.file {
            self.reload(now, Cause::Rewrite);
        }
        let keeps_its_file = now.kind == pg_sys::RELKIND_RELATION && before.file == now.file;
        if keeps_its_file && self.reinterprets_a_column(oid) {
            self.reload(now, Cause::Type);
        }
        if now.row_type != pg_sys::InvalidOid
            && !catalog::attribute_versions(self.author, oid).is_empty()
        {
            for user in users_of(now.row_type) {
                self.note_changed(&user);
                self.reload(&user, Cause::Type);
            }
        }
    }

    /// From integer to oid, say: the bytes stay, and mean something else.
    fn reinterprets_a_column(&self, relation: Oid) -> bool {
        let meaning = |of| match catalog::type_of(of)?.send.to_u32() {
            pg_sys::F_VARCHARSEND => Some(pg_sys::F_TEXTSEND),
            send => Some(send),
        };
        let now = catalog::attributes(relation);
        let versions = catalog::attribute_versions(self.author, relation);
        versions.iter().any(|version| {
            let (number, of) = version.row;
            let column = now.iter().find(|column| column.number == number);
            column.is_some_and(|column| column.of != of && meaning(column.of) != meaning(of))
        })
    }

    /// A name that a table loses or gains means other rows from now on.
    fn name(&mut self, before: &Class, now: Option<&Class>) {
        let old = stands_alone(before).then(|| match self.earlier_schemas.get(&before.schema) {
            Some(schema) => describe::name_in(schema, &before.name),
            None => describe::name(before),
        });
        let new = now.filter(|now| stands_alone(now)).map(describe::name);
        if old != new {
            let number = before.oid.to_u32();
            let cause = || now.map_or(Cause::Dropped, |_| Cause::Renamed);
            let reload = |name| Reload {
                number,
                name,
                cause: cause(),
            };
            self.reloads.extend(old.into_iter().chain(new).map(reload));
        }
    }

    fn partitions(&mut self, parent: &Class) {
        // Attaching a table that is new and still empty is how partitions are usually added.
        let brings_nothing = |child: &Version<Oid>| {
            let versions = catalog::class_versions(self.author, child.row);
            // Rows that it got while it was not captured are not among those written.
            let mut coverages = versions.iter().map(|it| describe::coverage(&it.row));
            let first = coverages.next();
            !child.deleted
                && is_created(&versions)
                && coverages.all(|it| Some(it) == first)
                && !self.written.contains(&child.row.to_u32())
        };
        let children = catalog::child_versions(self.author, parent.oid);
        if !children.iter().all(brings_nothing) {
            self.reload(parent, Cause::Partitions);
        }
    }

    /// Rows hold a label's id, so renaming it changes them all.
    fn enums(&mut self) {
        let mut renamed = BTreeMap::<u32, bool>::new();
        for label in catalog::label_versions(self.author) {
            *renamed.entry(label.row.to_u32()).or_default() |= label.deleted;
        }
        for (of, is_renamed) in renamed {
            for user in users_of(of.into()) {
                self.note_changed(&user);
                if is_renamed {
                    self.reload(&user, Cause::Type);
                }
            }
        }
    }
}

/// The relations that hold values of a type, however deeply nested.
fn users_of(of: Oid) -> Vec<Class> {
    let (mut users, mut open, mut seen) = (Vec::new(), vec![of], HashSet::new());
    while let Some(of) = open.pop() {
        if of == pg_sys::InvalidOid || !seen.insert(of) {
            continue;
        }
        for dependent in catalog::dependents_of_type(of) {
            match dependent {
                Dependent::Type(outer) => open.push(outer),
                Dependent::Relation(relation) => {
                    let class = catalog::class(relation);
                    open.extend(class.as_ref().map(|class| class.row_type));
                    users.extend(class);
                }
            }
        }
    }
    users
}
