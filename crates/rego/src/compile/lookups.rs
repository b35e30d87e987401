//! Writing the steps that follow a reference.

use tollgate_value::{Name, Value};

use super::Source;
use super::body::{Dead, Effects, Live, Place, Writer};
use crate::check::{NodeId, ROOT, Root, Target, Term};
use crate::code::{Operand, Operation};
use crate::values::{entries, members};

type Index<'a> = fn(Operand<'a>, Operand<'a>) -> Operation<'a>;

impl<'a> Writer<'_, '_, 'a> {
    pub fn lookup(&mut self, root: Root, keys: &[Term<'a>]) -> Live<Place<'a>> {
        match root {
            Root::Variable(variable) => self.follow(self.places[variable].ok_or(Dead)?, keys),
            Root::Input if keys.is_empty() && self.compiler.fixed_input.is_none() => {
                self.load(Place::Input).map(Place::from)
            }
            Root::Input => self.follow(Place::Input, keys),
            Root::Data => self.data(keys),
        }
    }

    fn constant(&self, term: &Term<'a>) -> Option<Value<'a>> {
        match term {
            Term::Variable(variable) if let Some(Place::Operand(Operand::Constant(value))) = self.places[*variable] => {
                Some(value)
            }
            _ => term.as_scalar(),
        }
    }

    /// Follows constant keys down the tree of rules, and gives the last node with the keys that are left.
    fn descend<'k>(
        &self,
        mut node: NodeId,
        mut keys: &'k [Term<'a>],
        stops_at_rules: bool,
    ) -> (NodeId, &'k [Term<'a>]) {
        let tree = &self.compiler.code.tree;
        while (!stops_at_rules || tree.nodes[node].rules.is_empty())
            && let Some(child) = keys.first().and_then(|key| tree.child(node, &self.constant(key)?))
        {
            (node, keys) = (child, &keys[1..]);
        }
        (node, keys)
    }

    fn data(&mut self, keys: &[Term<'a>]) -> Live<Place<'a>> {
        let (top, rest) = self.descend(ROOT, keys, true);
        let node = &self.compiler.code.tree.nodes[top];
        let overlaps = |path: &[Value<'_>]| path.iter().zip(&node.path).all(|(a, b)| a.same_json(b));
        let is_replaced = self.compiler.targets.iter().any(|it| matches!(it, Target::Data(path) if overlaps(path)));
        let ends_in_tree = |this: &Self, rest: &[Term<'a>]| rest.first().is_none_or(|key| this.constant(key).is_none());
        if node.rules.is_empty() || is_replaced {
            self.compiler.needs_all_units |= !node.rules.is_empty() || ends_in_tree(self, rest);
            let first = keys.first().and_then(|key| self.constant(key)?.as_str());
            self.compiler.code.reads_data.push(first);
            let root = self.value(Operation::Data, Effects::VARIES)?;
            return self.follow_with(unloaded(root), keys, Operation::DataIndex);
        }
        let (mut source, mut wanted) = (Source::Node(top), Vec::new());
        if node.is_open {
            let (last, below) = self.descend(top, rest, false);
            source = Source::Merged { top, last, has_all_below: ends_in_tree(self, below) };
            wanted = self.operands(&rest[..rest.iter().take_while(|key| self.is_ground(key)).count()])?;
        } else if let [pattern, ..] = rest {
            source = self.compiler.document_for(top, pattern);
        }
        let document = self.document(source, wanted)?;
        self.follow(document.into(), rest)
    }

    /// Gives the effects of a step on a part of `data` that has not been loaded.
    pub fn effects_of_data(&self) -> Effects {
        if self.compiler.needs_all_units { Effects::ANY } else { Effects::VARIES }
    }

    pub fn follow(&mut self, place: Place<'a>, keys: &[Term<'a>]) -> Live<Place<'a>> {
        self.follow_with(place, keys, Operation::Index)
    }

    fn follow_with(&mut self, mut place: Place<'a>, mut keys: &[Term<'a>], index: Index<'a>) -> Live<Place<'a>> {
        while let [key, rest @ ..] = keys {
            let names = Vec::from_iter(keys.iter().map_while(|key| self.constant(key)?.as_str()));
            if let (Place::Input, Some(input), Some(&"parameters")) = (place, self.compiler.fixed_input, names.first())
            {
                place = Operand::Constant(input).into();
            }
            let (is_unloaded, arena) = (matches!(place, Place::Unloaded(_)), self.compiler.arena);
            let fields = || &*arena.alloc_slice_fill_iter(names.iter().copied().map(Name::from));
            let effects = if is_unloaded { self.effects_of_data() } else { Effects::default() };
            let found = match place {
                Place::Input if !names.is_empty() => {
                    keys = &keys[names.len()..];
                    self.value(Operation::Input(fields()), Effects::VARIES)?
                }
                Place::Operand(Operand::Slot(slot)) | Place::Unloaded(slot) if !names.is_empty() => {
                    keys = &keys[names.len()..];
                    self.value(Operation::Fields(slot, fields()), effects.reading([&Operand::Slot(slot)]))?
                }
                _ => {
                    keys = rest;
                    let collection =
                        if let Place::Unloaded(slot) = place { Operand::Slot(slot) } else { self.load(place)? };
                    self.index(collection, key, effects, index)?
                }
            };
            place = if is_unloaded { unloaded(found) } else { found.into() };
        }
        Ok(place)
    }

    fn index(
        &mut self,
        collection: Operand<'a>,
        key: &Term<'a>,
        effects: Effects,
        index: Index<'a>,
    ) -> Live<Operand<'a>> {
        if self.is_ground(key) {
            let key = self.operand(key)?;
            return self.value(index(collection, key), effects.reading([&collection, &key]));
        }
        let [key_place, value] = match collection {
            _ if let Some(round) = self.round_of(&collection) => round,
            Operand::Constant(Value::List(&[only])) => [Value::Int(0), only].map(Operand::Constant),
            Operand::Constant(Value::Set(&[only])) => [only, only].map(Operand::Constant),
            Operand::Constant(it)
                if members(&it).map(<[_]>::len).or(entries(&it).map(|it| it.len())).unwrap_or(0) == 0 =>
            {
                return Err(Dead);
            }
            _ => {
                let slot = self.each(collection, effects);
                [slot + 1, slot].map(Operand::Slot)
            }
        };
        self.bind(key, key_place.into()).map(|()| value)
    }
}

fn unloaded(operand: Operand<'_>) -> Place<'_> {
    if let Operand::Slot(slot) = operand { Place::Unloaded(slot) } else { operand.into() }
}
