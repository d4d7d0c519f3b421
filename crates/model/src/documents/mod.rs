//! YAML documents: from files to changes of the fleet, and from the fleet back to files.

mod allowance;
mod compare;
mod document;
mod export;
mod keys;
mod reader;
mod source;
mod tree;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use compare::{compared, stored_spec};
pub(crate) use document::{API_VERSIONS, Declared, METADATA_KEYS, read_value};
use document::{Body, Parsed};
pub use document::{Declaration, Document};
pub use export::{export, pruned};
pub(crate) use source::AGENT_LAYERS;
use source::Source;
pub use tree::Remark;
use tree::Yaml;
pub(crate) use tree::{join, printable};

use crate::error::{Error, ErrorKind, Location, ObjectRef, Subject, Warning, quoted};
use crate::fleet::Draft;
use crate::ids::{DEFAULT_NAMESPACE, namespace_of};
use crate::kind::Object;
use crate::kinds::{Agent, AgentSpec, Application, Issuance, Kind, Microservice, MicroserviceSpec};
use crate::values;

/// For all the files of one apply together.
pub const MAX_BYTES: usize = 32 << 20;
const MAX_WARNINGS: usize = 200;

/// How files are read.
#[derive(Clone, Default)]
pub struct Reading {
    /// Gives every document this tenant, and refuses one that names another.
    pub tenant: Option<String>,
    /// An unknown key gives a warning, not an error.
    pub lenient: bool,
    /// A node's document changes only the fields that it has.
    pub partial_nodes: bool,
}

/// The objects of one apply, in document order.
#[derive(Default)]
pub struct Documents {
    reading: Reading,
    entries: Vec<Entry>,
    positions: BTreeMap<ObjectRef, usize>,
    /// The position of each microservice's document, and its path there.
    microservices: BTreeMap<ObjectRef, (usize, String)>,
    warnings: Vec<Warning>,
    warnings_left_out: usize,
}

struct Entry {
    reference: ObjectRef,
    /// The namespace that its spec gives it.
    tenant: String,
    body: Body,
    /// Two for an `AgentConfig` with its `Agent`, in that order.
    sources: Vec<Source>,
}

impl Documents {
    /// Reads files, each given as its name and its text.
    pub fn parse(
        files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        reading: Reading,
    ) -> Result<Self, Error> {
        values::tenant(&reading.tenant)?;
        let mut documents = Self { reading, ..Self::default() };
        let (mut bytes, mut last_file) = (0, None);
        let mut allowance = allowance::Allowance::default();
        for (file, text) in files {
            let (file, text): (Arc<str>, _) = (file.as_ref().into(), text.as_ref());
            bytes += text.len();
            if bytes > MAX_BYTES {
                let message = format!("one apply takes {} MiB at most; split it", MAX_BYTES >> 20);
                return Err(refusal(&file, Remark { message, ..Remark::default() }));
            }
            for root in
                tree::parse(text, &mut allowance).map_err(|remark| refusal(&file, remark))?
            {
                documents.add(&file, root)?;
            }
            last_file = Some(file);
        }
        documents.index();
        if documents.entries.is_empty() && documents.warnings.is_empty() {
            let message = "there is no document to read".to_owned();
            return Err(match last_file {
                Some(file) => refusal(&file, Remark { message, ..Remark::default() }),
                None => Error::new(ErrorKind::Validation, message),
            });
        }
        Ok(documents)
    }

    pub fn objects(&self) -> impl Iterator<Item = &ObjectRef> {
        self.entries.iter().map(|entry| &entry.reference)
    }

    /// Each object's kind, with the namespace that its document gives it.
    pub fn owners(&self) -> impl Iterator<Item = (Kind, &str)> {
        self.entries.iter().map(|entry| (entry.reference.kind, entry.tenant.as_str()))
    }

    /// The fleet holds no certificates, so [`Self::apply`] and [`Self::delete`] leave these alone.
    /// The authorities come first.
    pub fn issuances(&self) -> impl DoubleEndedIterator<Item = &Issuance> {
        let of_kind = |kind| {
            self.entries.iter().filter_map(move |entry| match &entry.body {
                Body::Issuance(issuance) if entry.reference.kind == kind => Some(issuance),
                _ => None,
            })
        };
        of_kind(Kind::CertificateAuthority).chain(of_kind(Kind::Certificate))
    }

    pub fn specs<K: Object>(&self) -> impl Iterator<Item = &K::Spec> {
        self.entries.iter().filter_map(Entry::spec::<K>)
    }

    /// The spec in a file that must hold one document of this kind and nothing else.
    pub fn only<K: Object>(&self, draft: &Draft<'_>) -> Result<K::Spec, Error> {
        self.check_namespaces(draft)?;
        let spec = if let [entry] = self.entries.as_slice() { entry.spec::<K>() } else { None };
        let expected =
            || Error::invalid("kind", format!("expected one document, of kind {}", K::KIND));
        spec.cloned().ok_or_else(expected)
    }

    pub fn apply(&self, draft: &mut Draft<'_>) -> Result<(), Error> {
        let mut ordered: Vec<_> = self.declarations().collect();
        for (entry, declaration) in &ordered {
            let kind = entry.reference.kind;
            draft.named.push(kind.named(declaration.replaced(draft).unwrap_or(declaration.name())));
            if kind == Kind::Agent {
                draft.announce_agent(&entry.reference.name);
            }
        }
        ordered.sort_by_key(|(entry, _)| entry.reference.kind);
        for (entry, declaration) in ordered {
            let partial = entry.spec::<Agent>().filter(|_| self.reading.partial_nodes);
            match partial.zip(draft.before.agents.find(&entry.reference.name)) {
                Some((spec, old)) => {
                    let spec = old.updated_by(spec.clone(), &draft.fleet);
                    draft
                        .put::<Agent>(spec.map_err(|error| error.about(entry.reference.clone()))?)?
                }
                None => match entry.local_agent() {
                    Some(spec) => draft.put::<Agent>(spec)?,
                    None => declaration.put(draft)?,
                },
            };
        }
        self.check_namespaces(draft)
    }

    /// Deletes the objects together. One that is already gone gives only a warning.
    pub fn delete(&self, draft: &mut Draft<'_>) -> Result<(), Error> {
        self.check_namespaces(draft)?;
        for (entry, declaration) in self.declarations() {
            let object = &entry.reference;
            let Some(name) = declaration.replaced(draft) else {
                draft.warnings.get_mut().push(Warning::new(
                    object.clone(),
                    None,
                    "not found, so not deleted",
                ));
                continue;
            };
            // One customer's file must not delete another's object, whatever it names it by.
            let found = object.kind.objects().and_then(|it| it.find(draft.before, &name));
            let owner = namespace_of(found.and_then(|it| it.owner()));
            if owner != entry.tenant {
                let message =
                    format!("the one of this name is in namespace {owner}, not {}", entry.tenant);
                return Err(Error::invalid("tenant", message).about(object.clone()));
            }
            draft.delete(&object.kind.named(name))?;
        }
        Ok(())
    }

    /// Adds the file, line and YAML path to an error about one of these objects.
    pub fn locate(&self, mut error: Error) -> Error {
        self.place(&mut error.subject);
        error
    }

    /// What there is to say of the files themselves.
    pub fn notes(&self) -> Vec<Warning> {
        self.warnings.iter().cloned().chain(left_out(self.warnings_left_out)).collect()
    }

    /// The warnings of a change that came from these documents, each with its line.
    pub fn locate_warnings(&self, mut warnings: Vec<Warning>) -> Vec<Warning> {
        let more = warnings.len().saturating_sub(MAX_WARNINGS);
        warnings.truncate(MAX_WARNINGS);
        warnings.iter_mut().for_each(|warning| self.place(&mut warning.subject));
        warnings.into_iter().chain(left_out(more)).collect()
    }

    fn declarations(&self) -> impl Iterator<Item = (&Entry, &dyn Declaration)> {
        self.entries.iter().filter_map(|entry| match &entry.body {
            Body::Object(declaration) => Some((entry, &**declaration)),
            Body::Issuance(_) => None,
        })
    }

    /// Someone who writes a tenant's name there, as on Kubernetes, means it as the owner.
    fn check_namespaces(&self, draft: &Draft<'_>) -> Result<(), Error> {
        for entry in self
            .entries
            .iter()
            .filter(|it| ![Kind::Tenant, Kind::Cluster].contains(&it.reference.kind))
        {
            let mut named = entry.sources.iter().filter_map(|source| source.namespace.as_deref());
            if let Some(name) =
                named.find(|it| *it != entry.tenant && draft.fleet.tenants.get(it).is_some())
            {
                let message = format!(
                    "{name} is a tenant; to give the object to it, write `tenant: {name}` under spec"
                );
                return Err(
                    Error::invalid("metadata.namespace", message).about(entry.reference.clone())
                );
            }
        }
        Ok(())
    }

    fn add(&mut self, file: &Arc<str>, root: Yaml) -> Result<(), Error> {
        if let Some(note) = document::skipped(&root) {
            self.warn(file, None, note);
            return Ok(());
        }
        let Parsed { kind, is_agent_config, namespace, mut body, mut notes } =
            document::parse(&root).map_err(|it| refusal(file, keys::with_cause(&root, it)))?;
        let tenant = self.give_tenant(kind, &mut body, &root).map_err(|it| refusal(file, it))?;
        let reference = match &body {
            Body::Object(declaration) => kind.named(declaration.name()),
            Body::Issuance(issuance) => issuance.object(),
        };
        keys::check(&root, kind, self.reading.lenient, &mut notes)
            .map_err(|remark| refusal(file, remark).about(reference.clone()))?;
        notes.sort_by_key(|note| note.line);
        notes.into_iter().for_each(|note| self.warn(file, Some(&reference), note));

        let namespace = namespace.map(|name| name.trim().into());
        let sources = vec![Source { file: file.clone(), root, is_agent_config, namespace }];
        let entry = Entry { reference, tenant, body, sources };
        match self.positions.get(&entry.reference).and_then(|at| self.entries.get_mut(*at)) {
            Some(earlier) => earlier.merge(entry),
            None => {
                self.positions.insert(entry.reference.clone(), self.entries.len());
                self.entries.push(entry);
                Ok(())
            }
        }
    }

    /// Returns the object's namespace.
    fn give_tenant(&self, kind: Kind, body: &mut Body, root: &Yaml) -> Result<String, Remark> {
        let Body::Object(declaration) = body else { return self.without_tenant(kind, "", root) };
        let name = declaration.name();
        let Some(field) = declaration.tenant_field() else {
            return self.without_tenant(kind, &name, root);
        };
        if let Some(given) = &self.reading.tenant
            && field.get_or_insert_with(|| given.clone()).trim() != given
        {
            return Err(Remark::at(
                root,
                "spec.tenant",
                format!("is not {}, the tenant that was asked for", quoted(given)),
            ));
        }
        let tenant = values::tenant(field);
        let tenant = tenant.map_err(|error| Remark::at(root, "spec.tenant", error.message))?;
        Ok(namespace_of(tenant.as_ref()).into())
    }

    fn without_tenant(&self, kind: Kind, name: &str, root: &Yaml) -> Result<String, Remark> {
        match self.reading.tenant.as_deref() {
            Some(given) if given != DEFAULT_NAMESPACE && (kind, name) != (Kind::Tenant, given) => {
                Err(Remark::at(
                    root,
                    "kind",
                    format!("this {kind} cannot belong to tenant {given}; apply it by itself"),
                ))
            }
            _ => Ok(DEFAULT_NAMESPACE.into()),
        }
    }

    fn index(&mut self) {
        for (position, entry) in self.entries.iter().enumerate() {
            if entry.reference.kind == Kind::Microservice {
                self.microservices.insert(entry.reference.clone(), (position, "spec".into()));
            }
            let Some(application) = entry.spec::<Application>() else { continue };
            for (index, listed) in application.microservices.iter().flatten().enumerate() {
                let name = Microservice::declared_name(&MicroserviceSpec {
                    name: listed.name.clone(),
                    application: application.name.clone(),
                    tenant: application.tenant.clone(),
                    ..MicroserviceSpec::default()
                });
                let place = (position, format!("spec.microservices[{index}]"));
                self.microservices.insert(Kind::Microservice.named(name), place);
            }
        }
    }

    /// A note that is not about its own key is given once for the whole apply.
    fn warn(&mut self, file: &str, object: Option<&ObjectRef>, remark: Remark) {
        let is_general =
            !["is ", "ignored", "cannot "].iter().any(|it| remark.message.starts_with(it));
        if is_general && self.warnings.iter().any(|warning| warning.message == remark.message) {
            return;
        }
        if self.warnings.len() >= MAX_WARNINGS {
            self.warnings_left_out += 1;
        } else {
            let subject = Subject { object: object.cloned(), ..subject(file, &remark) };
            self.warnings.push(Warning { subject, message: remark.message });
        }
    }

    /// The document of the application, for a microservice that came of a template.
    fn application_of(&self, object: &ObjectRef) -> Option<&Source> {
        let (name, rest) =
            object.name.split_once('/').filter(|_| object.kind == Kind::Microservice)?;
        let tenant = rest.rfind('@').map_or("", |at| &rest[at..]);
        let position = self.positions.get(&Kind::Application.named(format!("{name}{tenant}")))?;
        let entry = self.entries.get(*position)?;
        entry.spec::<Application>().filter(|it| it.template.is_some() || it.deferred.is_some())?;
        entry.sources.first()
    }

    fn place(&self, subject: &mut Subject) {
        if let Some((position, base)) =
            subject.object.as_ref().and_then(|object| self.microservices.get(object))
            && let Some(source) =
                self.entries.get(*position).and_then(|object| object.sources.first())
        {
            let (path, line) = source.place_in_microservice(base, subject.field.as_deref());
            (subject.location, subject.field) = (Some(source.location(line)), Some(path));
            return;
        }
        if let Some(source) = subject.object.as_ref().and_then(|it| self.application_of(it)) {
            subject.location = Some(source.location(source.root.line));
            return;
        }
        let position = subject.object.as_ref().and_then(|object| self.positions.get(object));
        let Some(object) = position.and_then(|position| self.entries.get(*position)) else {
            return;
        };
        let Some(first) = object.sources.first() else { return };
        let Some(field) = &subject.field else {
            subject.location = Some(first.location(first.root.line));
            return;
        };
        let found = object.sources.iter().find_map(|source| Some((source, source.find(field)?)));
        let (source, (path, line)) = found.unwrap_or_else(|| (first, first.place_for(field)));
        subject.location = Some(source.location(line));
        subject.field = Some(path);
    }
}

impl Entry {
    fn spec<K: Object>(&self) -> Option<&K::Spec> {
        let Body::Object(declaration) = &self.body else { return None };
        (&**declaration as &dyn Any).downcast_ref::<Declared<K>>().map(|declared| &declared.0)
    }

    /// A `LocalAgent` that names no host, with the one that ioFog's tools give it.
    fn local_agent(&self) -> Option<AgentSpec> {
        let spec = self.spec::<Agent>().filter(|it| it.host.is_none())?;
        let mut words = self.sources.iter().filter_map(|it| it.root.given("kind")?.text());
        words.find(|word| word.trim().eq_ignore_ascii_case("LocalAgent"))?;
        Some(AgentSpec { host: Some("localhost".into()), ..spec.clone() })
    }

    /// An `AgentConfig` and an `Agent` make one node, and the `AgentConfig` has the last word.
    fn merge(&mut self, mut later: Entry) -> Result<(), Error> {
        let source = later.sources.remove(0);
        if let Some(twin) =
            self.sources.iter().find(|it| it.is_agent_config == source.is_agent_config)
        {
            let message = format!("is also declared at {}", twin.location(twin.root.line));
            let remark = Remark::at(&source.root, "metadata.name", message);
            return Err(refusal(&source.file, remark).about(self.reference.clone()));
        }
        if let Some((first, second)) =
            self.spec::<Agent>().cloned().zip(later.spec::<Agent>().cloned())
        {
            if first.tenant.is_some() && second.tenant.is_some() && self.tenant != later.tenant {
                let message = format!("is {} in the other document of this node", self.tenant);
                let remark = Remark::at(&source.root, "spec.tenant", message);
                return Err(refusal(&source.file, remark).about(self.reference.clone()));
            }
            let spec = if source.is_agent_config { second.or(first) } else { first.or(second) };
            self.tenant = values::present(&spec.tenant).unwrap_or(DEFAULT_NAMESPACE).into();
            self.body = Body::Object(Box::new(Declared::<Agent>(spec)));
        }
        self.sources.insert(usize::from(!source.is_agent_config), source);
        Ok(())
    }
}

fn left_out(count: usize) -> Option<Warning> {
    let message = format!("{count} more warnings are not shown");
    (count > 0).then(|| Warning { subject: Subject::default(), message })
}

fn subject(file: &str, remark: &Remark) -> Subject {
    Subject {
        location: Some(Location { file: file.into(), line: remark.line }),
        object: None,
        field: Some(remark.path.clone()).filter(|path| !path.is_empty()),
    }
}

fn refusal(file: &str, remark: Remark) -> Error {
    let subject = Box::new(subject(file, &remark));
    Error { kind: ErrorKind::Validation, subject, message: remark.message }
}
