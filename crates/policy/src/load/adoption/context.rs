//! What an adopted policy is translated with: its engine's settings, and the cluster's custom kinds.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hasher;
use std::sync::Arc;

use serde_json::{Value as Json, json};
use twox_hash::XxHash3_64;

use super::{Adopted, Adopter, Adoption, Flaw, Role};
use crate::kinds::Lowered;
use crate::load::{Loader, Output};
use crate::{Document, Error, FieldError, Kind, Origin, Policy, Spec, Step, Stored};

/// A definition names one of the cluster's custom kinds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Definition {
    pub group: String,
    pub kind: String,
    pub plural: String,
}

struct Setting {
    object: Arc<Stored>,
    document: Document,
    /// This is a hash of the object and of the definitions that it names.
    hash: u64,
    definitions: BTreeSet<usize>,
}

/// A context has all but the policy itself that decides what an adopted policy becomes.
pub struct Context {
    loader: Loader,
    adoption: Adoption,
    /// This is a hash of `adoption`.
    seed: u64,
    definitions: Arc<[Definition]>,
    /// These are positions in `definitions`, by kind and by plural.
    by_word: foldhash::HashMap<String, Vec<usize>>,
    /// These are the settings that load.
    settings: Vec<Setting>,
    /// These are positions in `settings`, by the kind and the name of the policies that they are for. An empty text
    /// stands for any.
    by_subject: HashMap<[String; 2], Vec<usize>>,
    /// These are all the settings, with what is wrong with them.
    pub(super) adopted: Vec<Arc<Adopted>>,
}

/// The inputs are what one object is translated with.
struct Inputs {
    settings: Vec<usize>,
    definitions: BTreeSet<usize>,
    mark: u64,
}

impl Context {
    /// `settings` have that [`Role`], and are in the same order in every process.
    pub(super) fn new(
        loader: Loader,
        adoption: Adoption,
        settings: &[Arc<Stored>],
        definitions: Arc<[Definition]>,
    ) -> Self {
        let mut by_word = foldhash::HashMap::<_, Vec<_>>::default();
        for (position, Definition { kind, plural, .. }) in definitions.iter().enumerate() {
            [kind, plural].into_iter().for_each(|word| by_word.entry(word.clone()).or_default().push(position));
        }
        let seed = XxHash3_64::oneshot(format!("{adoption:?}").as_bytes());
        let (usable, by_subject, adopted) = Default::default();
        let mut context = Self { loader, adoption, seed, definitions, by_word, settings: usable, by_subject, adopted };
        for adopter in context.adoption.adopters.clone() {
            let is_own = |object: &&Arc<Stored>| context.adopter(object).is_some_and(|it| Arc::ptr_eq(it, &adopter));
            context.add_settings(&adopter, Vec::from_iter(settings.iter().filter(is_own).cloned()));
        }
        context
    }

    /// They are translated together, since some are only wrong beside others.
    fn add_settings(&mut self, adopter: &Arc<dyn Adopter>, objects: Vec<Arc<Stored>>) {
        let documents = Vec::from_iter(objects.iter().map(|object| object.document()));
        let output = self.run(&**adopter, &Vec::from_iter(&documents), &BTreeSet::new());
        for (object, document) in objects.into_iter().zip(documents) {
            let (place, definitions) = (object.place(), self.named_in(&object));
            let refusal = output.refusals.iter().find(|it| it.location == place).cloned().map(Error::into_field_error);
            let mistake = output.warnings.iter().find(|it| it.check == "compile" && it.location == place);
            let hash = self.hash(&object, &definitions, []);
            if let (Role::Setting(subjects), None) = (adopter.role(&object), &refusal) {
                for subject in subjects.unwrap_or_else(|| vec![Default::default()]) {
                    self.by_subject.entry(subject).or_default().push(self.settings.len());
                }
                self.settings.push(Setting { object: object.clone(), document, hash, definitions });
            }
            let problem = refusal.or(mistake.map(|it| FieldError::new("spec", &it.message))).map(Flaw::Invalid);
            let is_defined = |wanted: &Json| {
                let (group, kind) = (&wanted["spec"]["group"], &wanted["spec"]["names"]["kind"]);
                self.definitions.iter().any(|it| *group == *it.group && *kind == *it.kind)
            };
            let lacks_definition = adopter.definition(&object).is_some_and(|wanted| !is_defined(&wanted));
            self.adopted.push(Arc::new(Adopted { problem, lacks_definition, ..Adopted::bare(object, adopter, hash) }));
        }
    }

    fn adopter(&self, object: &Stored) -> Option<&Arc<dyn Adopter>> {
        self.adoption.adopter(object.group(), &object.kind)
    }

    /// Finds the definitions whose kind or resource occurs in an object. No other can change what it becomes.
    fn named_in(&self, object: &Stored) -> BTreeSet<usize> {
        let words = object.text().split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        words.filter(|word| !word.is_empty()).filter_map(|word| self.by_word.get(word)).flatten().copied().collect()
    }

    fn hash(&self, object: &Stored, definitions: &BTreeSet<usize>, settings: impl IntoIterator<Item = u64>) -> u64 {
        let mut hasher = XxHash3_64::with_seed(self.seed);
        hasher.write(object.text().as_bytes());
        for Definition { group, kind, plural } in definitions.iter().map(|position| &self.definitions[*position]) {
            hasher.write(format!("{group}/{kind}/{plural}").as_bytes());
        }
        settings.into_iter().for_each(|hash| hasher.write(&hash.to_le_bytes()));
        hasher.finish()
    }

    fn inputs(&self, object: &Stored, adopter: &Arc<dyn Adopter>) -> Inputs {
        let subjects = [["", ""], [&*object.kind, ""], [&*object.kind, &*object.name]];
        let found =
            subjects.into_iter().filter_map(|subject| self.by_subject.get(&subject.map(str::to_owned))).flatten();
        let is_own = |position: &usize| {
            self.adopter(&self.settings[*position].object).is_some_and(|it| Arc::ptr_eq(it, adopter))
        };
        let settings = Vec::from_iter(BTreeSet::from_iter(found.copied().filter(is_own)));
        let mut definitions = self.named_in(object);
        let mark = self.hash(object, &definitions, settings.iter().map(|position| self.settings[*position].hash));
        definitions.extend(settings.iter().flat_map(|position| &self.settings[*position].definitions));
        Inputs { settings, definitions, mark }
    }

    /// Gives the mark that [`Context::translate`] would give.
    pub(super) fn mark(&self, object: &Stored) -> Option<u64> {
        Some(self.inputs(object, self.adopter(object)?).mark)
    }

    fn run(&self, adopter: &dyn Adopter, documents: &[&Document], definitions: &BTreeSet<usize>) -> Output {
        let (core, own): (Vec<&Document>, Vec<_>) = documents.iter().partition(|it| it.group().is_empty());
        let define = |Definition { group, kind, plural }: &Definition| Document {
            json: json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "spec": {"group": group, "names": {"kind": kind, "plural": plural}}}),
            origin: Origin::new("the cluster"),
        };
        let defined = definitions.iter().map(|position| define(&self.definitions[*position]));
        let mut output = Output::default();
        adopter.translate(&own, &Vec::from_iter(core.into_iter().cloned().chain(defined)), &mut output);
        output
    }

    /// Gives what the object would become if it were stored now. For a setting that includes a trial of its code.
    pub fn try_out(&self, object: Arc<Stored>) -> Vec<Arc<Adopted>> {
        let Some(adopter) = self.adopter(&object) else { return Vec::new() };
        if !matches!(adopter.role(&object), Role::Setting(_)) {
            return Vec::from_iter(self.translate(object).map(Arc::new));
        }
        // Only settings of one kind that are for all policies can be wrong together.
        let general = self.by_subject.get(&<[String; 2]>::default()).into_iter().flatten();
        let others = general.map(|position| &self.settings[*position].object);
        let others = others.filter(|it| it.kind == object.kind && it.place() != object.place());
        let with = |settings: &[Arc<Stored>]| {
            Self::new(self.loader.clone(), self.adoption.clone(), settings, self.definitions.clone())
        };
        let context = with(&Vec::from_iter([&object].into_iter().chain(others).cloned()));
        let trial = adopter.trial(&object.document()).into_iter().map(|it| Arc::new(Stored::new("", it.json)));
        let (settings, users): (Vec<_>, Vec<_>) = trial.partition(|it| matches!(adopter.role(it), Role::Setting(_)));
        let on_trial = with(&settings);
        let users = users.into_iter().filter_map(|user| on_trial.translate(user)).map(Arc::new);
        context.adopted.into_iter().take(1).chain(users).collect()
    }

    /// Translates an object that is no setting.
    pub(super) fn translate(&self, object: Arc<Stored>) -> Option<Adopted> {
        let adopter = self.adopter(&object)?;
        let Inputs { settings, definitions, mark } = self.inputs(&object, adopter);
        let mut adopted = Adopted::bare(object.clone(), adopter, mark);
        let has_setting = || {
            let is_for_kind = |it: &Arc<Adopted>| matches!(it.adopter.role(&it.object), Role::Setting(Some(all)) if all.iter().any(|[kind, _]| *kind == object.kind));
            self.by_subject.contains_key(&[object.kind.clone(), String::new()]) || self.adopted.iter().any(is_for_kind)
        };
        let idle = match adopter.role(&object) {
            Role::Ignored(reason) => Some(reason),
            Role::Dependent(lack) if !has_setting() => Some(lack.to_owned()),
            _ => None,
        };
        if let Some(reason) = idle {
            return Some(Adopted { problem: Some(Flaw::Idle(reason)), ..adopted });
        }
        let (document, settings) =
            (object.document(), Vec::from_iter(settings.iter().map(|it| &self.settings[*it].document)));
        let load = |own: &[Document], into: &mut Adopted| {
            let output =
                self.run(&**adopter, &Vec::from_iter(own.iter().chain(settings.iter().copied())), &definitions);
            self.lower(output, into)
        };
        match load(std::slice::from_ref(&document), &mut adopted) {
            Ok(()) => {
                let unknown = self.loader.unknown_targets(&document);
                adopted.policies.iter_mut().for_each(|policy| policy.note_unknown(&unknown));
            }
            Err(error) => {
                let stand_ins = adopter.stand_ins(&document);
                let is_idle = error.is_unsupported && stand_ins.is_empty();
                let error = error.into_field_error();
                stand_ins.iter().find(|stand_in| load(stand_in, &mut adopted).is_ok());
                adopted.warnings.clear();
                adopted.break_policies(&error);
                adopted.problem = Some(if is_idle { Flaw::Idle(error.to_string()) } else { Flaw::Invalid(error) });
            }
        }
        Some(adopted)
    }

    /// Gives `adopted` all of the output or none of it.
    fn lower(&self, output: Output, adopted: &mut Adopted) -> Result<(), Error> {
        let Output { drafts, documents, tasks, warnings, refusals, .. } = output;
        refusals.into_iter().next().map_or(Ok(()), Err)?;
        let drafts =
            drafts.into_iter().filter_map(|it| if self.adoption.is_shadow { it.only_auditing() } else { Some(it) });
        let (mut policies, mut exceptions) = (Vec::new(), Vec::new());
        for document in drafts.map(|draft| draft.finish(false)).chain(documents) {
            match self.loader.lower(&document)? {
                Some(Lowered::Policy(policy)) => {
                    policies.push(Policy { adopted: Some(adopted.object.clone()), ..*policy })
                }
                Some(Lowered::Exception { policies, exception }) => exceptions.push((policies, *exception)),
                _ => {}
            }
        }
        for task in tasks {
            policies.push(Policy { adopted: Some(adopted.object.clone()), ..self.loader.lower_task(task)? });
        }
        (adopted.policies, adopted.exceptions) = (policies, exceptions);
        adopted.warnings = warnings.into_iter().map(|warning| warning.message).collect();
        Ok(())
    }
}

impl Adopted {
    pub fn has_policies(&self) -> bool {
        !self.policies.is_empty()
    }

    fn bare(object: Arc<Stored>, adopter: &Arc<dyn Adopter>, mark: u64) -> Self {
        let (warnings, policies, exceptions) = Default::default();
        Self {
            object,
            adopter: adopter.clone(),
            mark,
            problem: None,
            warnings,
            lacks_definition: false,
            policies,
            exceptions,
        }
    }

    /// Makes the policies that stand in for a broken object fail. Without one, a policy that matches nothing takes the
    /// object's place, so that an engine can keep its last good version.
    fn break_policies(&mut self, error: &FieldError) {
        if self.policies.is_empty() {
            let policy = Policy::new(Kind::AdmissionPolicy, &self.object.document(), Spec::default(), Vec::new());
            self.policies.push(Policy { adopted: Some(self.object.clone()), ..policy });
        }
        for policy in &mut self.policies {
            let units = if policy.parts.is_empty() { std::slice::from_mut(policy) } else { &mut policy.parts };
            units.iter_mut().for_each(|unit| unit.spec.steps = vec![Step::Invalid(error.clone())]);
        }
    }
}
