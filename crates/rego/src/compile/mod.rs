//! Compiling checked rules to steps.
//!
//! Whatever does not depend on the request is evaluated here, and that includes a constraint's parameters. A body that
//! can then never hold is left out, and so is a call of a function that has no body left.

mod body;
mod fold;
mod guards;
mod lookups;
mod specialize;
mod terms;

use std::collections::HashMap;

use tollgate_value::{Arena, Value};

use self::body::{Effects, Writer};
use self::specialize::{Given, Round, Spot};
use crate::check::{self, Callee, Checked, Kind, NodeId, Replacement, Rule, Target, Term};
use crate::code::{Body, Code, Definition, Form, Operand, Operation, Unit, UnitId};

/// A function of one operand has its results remembered if it has this many steps.
const REMEMBERED_STEPS: usize = 12;

/// A source says which rules a unit is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    /// These are the rules of a node that is not open.
    Node(NodeId),
    /// These are the rules of such a node, with what one entry of `specialized` gives them.
    Specialized(usize),
    /// These are the rules that can add to the object at the open node `top`, as far as they matter at the node `last`.
    Merged { top: NodeId, last: NodeId, has_all_below: bool },
}

struct Compiler<'c, 'a> {
    arena: &'a Arena,
    rules: &'c [Rule<'a>],
    code: Code<'a>,
    /// This is an object with `parameters` alone, if those are the same for every input.
    fixed_input: Option<Value<'a>>,
    /// These are the targets of every `with` in the program.
    targets: Vec<Target<'a>>,
    known: HashMap<Source, (UnitId, Effects)>,
    constants: HashMap<UnitId, Value<'a>>,
    specialized: Vec<(NodeId, Vec<Given<'a>>)>,
    /// This many goals may still be compiled a further time.
    spare_goals: usize,
    /// Some reference finds its rules only while it runs.
    needs_all_units: bool,
    /// This many steps may still be spent on constants.
    folding_steps: u64,
}

/// The program's value is that of the document at `path`. With `parameters`, every input must have those.
pub(crate) fn compile<'a>(
    arena: &'a Arena,
    checked: Checked<'a>,
    path: &[Value<'a>],
    parameters: Option<Value<'a>>,
) -> Code<'a> {
    let (Checked { tree, rules }, mut targets, mut replacements) = (checked, Vec::new(), Vec::new());
    for rule in &rules {
        rule.visit(&mut |goal| {
            let Kind::With(overrides, _) = &goal.kind else { return };
            targets.extend(overrides.iter().map(|it| it.target));
            replacements.extend(overrides.iter().map(|it| it.replacement.clone()));
        });
    }
    let name = Value::String("parameters");
    let replaces_parameters = |target: &Target<'_>| matches!(target, Target::Input(path) if path.first().is_none_or(|key| key.same_json(&name)));
    let parameters = parameters.filter(|_| !targets.iter().any(replaces_parameters));
    let fixed_input = parameters.map(|it| Value::Map(tollgate_value::Map::new(arena.alloc([(name, it)]))));
    let code = Code {
        unit_of: vec![None; tree.nodes.len()],
        tree,
        units: Vec::new(),
        entry: 0,
        documents: 0,
        reads_data: Vec::new(),
    };
    let (known, constants) = Default::default();
    let mut compiler = Compiler {
        arena,
        rules: &rules,
        code,
        fixed_input,
        targets,
        known,
        constants,
        specialized: Vec::new(),
        spare_goals: specialize::SPARE_GOALS,
        needs_all_units: false,
        folding_steps: fold::ALL_STEPS,
    };

    let keys = path.iter().copied().map(Term::Scalar).collect();
    let body = vec![check::Goal {
        at: 0,
        kind: Kind::Lookup { root: check::Root::Data, keys, out: Term::Variable(0), is_compared: false },
    }];
    let entry =
        check::Branch { parameters: Vec::new(), body, keys: Vec::new(), value: Term::Variable(0), variables: 1 };
    let mut draft = Draft::default();
    let body = compiler.branch(&mut draft, &entry, Ending::Value { is_known: false });
    draft.unit.definitions.push(Definition::new(0, vec![body]));
    compiler.code.entry = compiler.code.units.len();
    compiler.code.units.push(draft.unit);
    for replacement in replacements {
        if let Replacement::Function(Callee::Function(node)) = replacement {
            compiler.unit_at(node);
        }
    }
    for node in 0..compiler.code.tree.nodes.len() {
        if compiler.needs_all_units && !compiler.code.tree.nodes[node].rules.is_empty() {
            compiler.unit_at(node);
        }
    }
    compiler.code
}

#[derive(Default)]
struct Draft<'a> {
    unit: Unit<'a>,
    effects: Effects,
    given: Vec<Given<'a>>,
    /// This is set while a body is compiled that may be one round of a loop.
    round: Option<Round>,
}

/// An ending says what a branch does with each of its solutions.
#[derive(Clone, Copy)]
enum Ending<'p, 'a> {
    /// If the value `is_known`, every branch of the unit has the same one.
    Value {
        is_known: bool,
    },
    Member,
    Entry {
        prefix: &'p [Value<'a>],
        is_member: bool,
    },
}

fn is_dead(body: Body<'_>) -> bool {
    matches!(body, [crate::code::Step { operation: Operation::Fail, .. }])
}

impl<'c, 'a> Compiler<'c, 'a> {
    /// Gives the unit that has the whole value of a node with rules.
    fn unit_at(&mut self, node: NodeId) -> (UnitId, Effects) {
        let is_open = self.code.tree.nodes[node].is_open;
        let found = self.unit(if is_open {
            Source::Merged { top: node, last: node, has_all_below: true }
        } else {
            Source::Node(node)
        });
        self.code.unit_of[node] = Some(found.0);
        found
    }

    fn unit(&mut self, source: Source) -> (UnitId, Effects) {
        if let Some(known) = self.known.get(&source) {
            return *known;
        }
        let id = self.code.units.len();
        self.code.units.push(Unit::default());
        self.known.insert(source, (id, Effects::ANY));
        let Draft { mut unit, effects, .. } = match source {
            Source::Node(node) => self.plain(node, Vec::new()),
            Source::Specialized(position) => {
                self.plain(self.specialized[position].0, self.specialized[position].1.clone())
            }
            Source::Merged { top, last, has_all_below } => self.merged(top, last, has_all_below),
        };
        unit.definitions.iter_mut().for_each(|definition| definition.bodies.retain(|body| !is_dead(body)));
        unit.definitions.retain(|definition| !definition.bodies.is_empty());
        unit.memo = self.code.documents;
        self.code.documents += usize::from(unit.form != Form::Function);
        self.code.units[id] = unit;
        self.known.insert(source, (id, effects));
        (id, effects)
    }

    fn rules_at(&self, node: NodeId) -> Vec<&'c Rule<'a>> {
        self.code.tree.nodes[node].rules.iter().map(|rule| &self.rules[*rule]).collect()
    }

    fn plain(&mut self, node: NodeId, given: Vec<Given<'a>>) -> Draft<'a> {
        let (rules, mut draft) = (self.rules_at(node), Draft { given, ..Draft::default() });
        let mut values =
            rules.iter().filter(|rule| !rule.is_default).flat_map(|rule| &rule.branches).map(|it| &it.value);
        let first = values.next().filter(|first| first.is_ground(&|_| false));
        let is_known = first.is_some_and(|first| values.all(|other| other.is_same(first)));
        let (form, ending) = match self.code.tree.nodes[node].parameters {
            _ if rules.iter().any(|rule| rule.is_member) => (Form::Set, Ending::Member),
            0 => (Form::Rule, Ending::Value { is_known }),
            _ => (Form::Function, Ending::Value { is_known }),
        };
        for (rule, position) in rules.into_iter().zip(self.code.tree.nodes[node].rules.clone()) {
            let mut bodies = match form {
                Form::Set => self.rounds(&mut draft, &rule.branches[0]),
                _ => Vec::from_iter(rule.branches.iter().map(|branch| self.branch(&mut draft, branch, ending))),
            };
            match rule.is_default {
                true => draft.unit.default = bodies.pop(),
                false => draft.unit.definitions.push(Definition::new(position, bodies)),
            }
        }
        let bodies = || draft.unit.definitions.iter().flat_map(|definition| &definition.bodies);
        draft.unit.is_remembered = self.code.tree.nodes[node].parameters == 1
            && self.targets.is_empty()
            && bodies().map(|body| body.len()).sum::<usize>() >= REMEMBERED_STEPS
            && draft.unit.definitions.iter().any(|definition| definition.key.is_none());
        let live = draft.unit.definitions.iter().filter(|it| !it.bodies.iter().all(|body| is_dead(body))).count();
        draft.effects.may_conflict |= form != Form::Set && !is_known && (live > 1 || draft.effects.has_loop);
        (draft.unit.form, draft.unit.stops_at_first) = (form, is_known);
        draft
    }

    /// Compiles the rule of a set to one body, or to one for each round of a loop over constants.
    fn rounds(&mut self, draft: &mut Draft<'a>, branch: &check::Branch<'a>) -> Vec<Body<'a>> {
        draft.round = (self.spare_goals > 0).then(Round::default);
        let mut bodies = vec![self.branch(draft, branch, Ending::Member)];
        let chosen = draft.round.and_then(|round| round.chosen);
        for position in 1..chosen.map_or(0, |(_, count)| count) {
            self.affords([branch]);
            draft.round = Some(Round { position, chosen, loops_seen: 0 });
            bodies.push(self.branch(draft, branch, Ending::Member));
        }
        bodies
    }

    fn merged(&mut self, top: NodeId, last: NodeId, has_all_below: bool) -> Draft<'a> {
        let tree = &self.code.tree;
        let above = std::iter::successors(Some(last), |node| (*node != top).then(|| tree.nodes[*node].parent));
        let below = tree.subtree(last).into_iter().skip(1).filter(|_| has_all_below);
        let (nodes, mut draft) = (Vec::from_iter(above.chain(below)), Draft::default());
        for id in nodes {
            let (node, rules) = (&self.code.tree.nodes[id], self.rules_at(id));
            let prefix = &*self.arena.alloc_slice_copy(&node.path[self.code.tree.nodes[top].path.len()..]);
            if node.is_open || rules.iter().any(|rule| rule.is_member) {
                for rule in rules {
                    let body =
                        self.branch(&mut draft, &rule.branches[0], Ending::Entry { prefix, is_member: rule.is_member });
                    draft.unit.definitions.push(Definition::new(0, vec![body]));
                }
            } else if node.parameters == 0 && !rules.is_empty() {
                let body = self.write(&mut draft, 0, 0, |writer| {
                    let value = writer.document(Source::Node(id), Vec::new())?;
                    writer.push(vec![
                        Operand::Constant(Value::List(prefix)),
                        value,
                        Operand::Constant(Value::Bool(false)),
                    ])
                });
                draft.unit.definitions.push(Definition::new(0, vec![body]));
            }
        }
        (draft.unit.form, draft.effects.may_conflict) = (Form::Object, true);
        draft
    }

    fn write(
        &mut self,
        draft: &mut Draft<'a>,
        variables: usize,
        parameters: usize,
        write: impl FnOnce(&mut Writer<'_, 'c, 'a>) -> body::Live<()>,
    ) -> Body<'a> {
        let mut writer = Writer::new(self, variables, parameters);
        let (body, effects) = writer.block(false, write);
        draft.unit.slots = draft.unit.slots.max(writer.most_slots);
        draft.effects = draft.effects.with(effects);
        body
    }

    fn branch(&mut self, draft: &mut Draft<'a>, branch: &check::Branch<'a>, ending: Ending<'_, 'a>) -> Body<'a> {
        let others = std::mem::take(&mut draft.effects);
        let body = self.unguarded(draft, branch, ending);
        let (may_conflict, parameters) = (draft.effects.may_conflict, &branch.parameters);
        draft.effects = draft.effects.with(others);
        if !may_conflict {
            return body;
        }
        let guards = self.write(draft, branch.variables, parameters.len(), |it| it.guards(&branch.body, parameters));
        if is_dead(guards) { guards } else { self.arena.alloc_slice_copy(&[guards, body].concat()) }
    }

    fn unguarded(&mut self, draft: &mut Draft<'a>, branch: &check::Branch<'a>, ending: Ending<'_, 'a>) -> Body<'a> {
        let (given, mut round) = (draft.given.clone(), draft.round);
        let body = self.write(draft, branch.variables, branch.parameters.len(), |writer| {
            for (spot, value) in &given {
                writer.bind(spot.of(branch).ok_or(body::Dead)?, Operand::Constant(*value).into())?;
            }
            for (slot, pattern) in branch.parameters.iter().enumerate() {
                if given.iter().all(|(spot, _)| *spot != Spot::Operand(slot)) {
                    writer.bind(pattern, Operand::Slot(slot).into())?;
                }
            }
            writer.round = round;
            let is_live = writer.goals(&branch.body);
            round = writer.round.take();
            is_live?;
            let value = writer.operand(&branch.value)?;
            match ending {
                Ending::Value { is_known } => writer.give(value, is_known),
                Ending::Member => writer.push(vec![value]),
                Ending::Entry { prefix, is_member } => {
                    let path = prefix.iter().copied().map(Term::Scalar).chain(branch.keys.iter().cloned()).collect();
                    let path = writer.operand(&Term::Array(path))?;
                    writer.push(vec![path, value, Operand::Constant(Value::Bool(is_member))])
                }
            }
        });
        draft.round = round;
        body
    }
}
