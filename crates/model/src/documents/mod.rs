//! YAML documents: from files to changes of the fleet, and from the fleet back to files.

mod agent;
mod allowance;
mod export;
mod export_workloads;
mod issuance;
mod kinds;
mod reader;
mod source;
mod tree;
mod workloads;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use export::export;
pub use issuance::{AuthorityDocument, CertificateDocument, Issuance, Signer};
pub use kinds::SecretDocument;

use crate::fleet::{
    Change, Context, Error, ErrorKind, Fleet, Kind, Location, ObjectRef, Outcome, ServiceInput,
    Subject, Warning, WorkloadChange, microservice_key,
};
use kinds::{Body, Parsed};
use source::Source;
use tree::{Node, Remark};

/// For all the files of one apply together.
pub const MAX_BYTES: usize = 32 << 20;
const MAX_WARNINGS: usize = 200;

/// The objects of one apply, in document order.
#[derive(Default)]
pub struct Documents {
    objects: Vec<Object>,
    positions: BTreeMap<ObjectRef, usize>,
    /// The position of each microservice's document, and its path there.
    microservices: BTreeMap<ObjectRef, (usize, String)>,
    warnings: Vec<Warning>,
    warnings_left_out: usize,
}

struct Object {
    reference: ObjectRef,
    body: Body,
    /// Two for an `AgentConfig` with its `Agent`, in that order.
    sources: Vec<Source>,
}

impl Documents {
    /// Reads files, each given as its name and its text.
    pub fn parse(
        files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, Error> {
        let mut documents = Self::default();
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
        if documents.objects.is_empty() {
            let message = "there is no document to read".to_owned();
            return Err(match last_file {
                Some(file) => refusal(&file, Remark { message, ..Remark::default() }),
                None => Error::new(ErrorKind::Validation, message),
            });
        }
        Ok(documents)
    }

    pub fn objects(&self) -> impl Iterator<Item = &ObjectRef> {
        self.objects.iter().map(|object| &object.reference)
    }

    /// The fleet holds no secrets, so [`Self::apply`] and [`Self::delete`] leave these alone.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretDocument> {
        self.objects.iter().filter_map(|object| match &object.body {
            Body::Secret(secret) => Some(secret),
            _ => None,
        })
    }

    /// Nor does it hold certificates. The authorities come first.
    pub fn issuances(&self) -> impl DoubleEndedIterator<Item = &Issuance> {
        let of_kind = |kind| {
            self.objects.iter().filter_map(move |object| match &object.body {
                Body::Issuance(issuance) if object.reference.kind == kind => Some(issuance),
                _ => None,
            })
        };
        of_kind(Kind::CertificateAuthority).chain(of_kind(Kind::Certificate))
    }

    /// The Service of a file that must hold one and nothing else.
    pub fn only_service(&self) -> Result<ServiceInput, Error> {
        match self.objects.as_slice() {
            [Object { body: Body::Service(input), .. }] => Ok(ServiceInput::clone(input)),
            _ => Err(Error::invalid("kind", "expected one document, of kind Service")),
        }
    }

    /// The change of a file that must hold one document of this kind of workload and nothing else.
    pub fn only_workload(&self, kind: Kind) -> Result<&WorkloadChange, Error> {
        match self.objects.as_slice() {
            [Object { reference, body: Body::Workload(change), .. }] if reference.kind == kind => {
                Ok(change)
            }
            _ => Err(Error::invalid("kind", format!("expected one document, of kind {kind}"))),
        }
    }

    pub fn apply(&self, fleet: &Fleet, context: Context<'_>) -> Result<Outcome, Error> {
        let change = |Object { reference, body, .. }: &Object| {
            let name = reference.name.clone();
            Some(match body {
                Body::Agent(input) => Change::ApplyAgent(*input.clone()),
                Body::Service(input) => Change::ApplyService(*input.clone()),
                Body::Tenant(spec) => Change::PutTenant(name, spec.clone()),
                Body::Cluster(spec) => Change::PutCluster(name, *spec.clone()),
                Body::Workload(change) => Change::Workload(change.clone()),
                Body::Secret(_) | Body::Issuance(_) => return None,
            })
        };
        let changes = self.objects.iter().filter_map(change).collect();
        self.change(fleet, changes, context)
    }

    /// Makes changes that came from these documents. A refusal or a warning names its line.
    pub fn change(
        &self,
        fleet: &Fleet,
        changes: Vec<Change>,
        context: Context<'_>,
    ) -> Result<Outcome, Error> {
        let outcome = fleet.change(changes, context).map_err(|error| self.locate(error))?;
        Ok(self.with_warnings(outcome, self.warnings.clone(), self.warnings_left_out))
    }

    /// Deletes the objects together. One that is already gone gives only a warning.
    pub fn delete(&self, fleet: &Fleet, context: Context<'_>) -> Result<Outcome, Error> {
        let (mut changes, mut absent) = (Vec::new(), Vec::new());
        for Object { reference: object, body, .. } in &self.objects {
            let name = object.name.clone();
            let change = match body {
                Body::Agent(_) => fleet.find_agent(&name).map(|_| Change::DeleteAgent(name)),
                Body::Service(_) => {
                    fleet.service(&name).map(|_| Change::DeleteService(name.into()))
                }
                Body::Tenant(_) => fleet.tenant(&name).map(|_| Change::DeleteTenant(name)),
                Body::Cluster(_) => fleet.cluster(&name).map(|_| Change::DeleteCluster(name)),
                Body::Workload(put) => {
                    WorkloadChange::deleting(&put.object(fleet), fleet).map(Change::Workload)
                }
                Body::Secret(_) | Body::Issuance(_) => continue,
            };
            if let Some(change) = change {
                changes.push(change);
            } else {
                absent.push(Warning::new(object.clone(), None, "not found, so not deleted"));
            }
        }
        let mut outcome = fleet.change(changes, context).map_err(|error| self.locate(error))?;
        outcome.warnings.extend(absent);
        Ok(self.with_warnings(outcome, Vec::new(), 0))
    }

    /// Adds the file, line and YAML path to an error about one of these objects.
    pub fn locate(&self, mut error: Error) -> Error {
        self.place(&mut error.subject);
        // A mistyped key is often the cause, and a refusal carries no warnings.
        let holder =
            error.subject.object.as_ref().and_then(|object| self.microservices.get(object));
        let holder = holder.and_then(|(position, _)| self.objects.get(*position));
        let object = holder.map(|holder| &holder.reference).or(error.subject.object.as_ref());
        let is_related = |warning: &&Warning| {
            warning.subject.object.as_ref() == object && warning.message.contains("did you mean")
        };
        for Warning { subject, message } in self.warnings.iter().filter(is_related) {
            let subject = Subject { object: None, ..subject.clone() };
            error.message.push_str(&format!("\n{subject}{message}"));
        }
        error
    }

    fn add(&mut self, file: &Arc<str>, root: Node) -> Result<(), Error> {
        let mut notes = Vec::new();
        let Parsed { object: reference, is_agent_config, body } =
            kinds::parse(&root, &mut notes).map_err(|remark| refusal(file, remark))?;
        notes.sort_by_key(|note| note.line);
        for note in notes {
            let mut said_once = agent::SAID_ONCE.iter().chain(&workloads::SAID_ONCE);
            let was_said = said_once.any(|message| *message == note.message)
                && self.warnings.iter().any(|warning| warning.message == note.message);
            if !was_said {
                self.warn(file, &reference, &|| note.clone());
            }
        }
        root.unknown_keys("", &mut |remark| self.warn(file, &reference, remark));

        self.index_microservices(&reference, &body);
        let source = Source { file: file.clone(), root, is_agent_config };
        match self.positions.get(&reference).and_then(|position| self.objects.get_mut(*position)) {
            Some(earlier) => earlier.merge(body, source),
            None => {
                self.positions.insert(reference.clone(), self.objects.len());
                self.objects.push(Object { reference, body, sources: vec![source] });
                Ok(())
            }
        }
    }

    fn index_microservices(&mut self, reference: &ObjectRef, body: &Body) {
        let position = self.objects.len();
        match body {
            Body::Workload(WorkloadChange::PutMicroservice(_)) => {
                self.microservices.insert(reference.clone(), (position, "spec".into()));
            }
            Body::Workload(WorkloadChange::PutApplication(input)) => {
                for (index, listed) in input.microservices.iter().flatten().enumerate() {
                    let key = microservice_key(&input.name, listed.name.trim());
                    let place = (position, format!("spec.microservices[{index}]"));
                    self.microservices.insert(Kind::Microservice.named(key), place);
                }
            }
            _ => {}
        }
    }

    fn warn(&mut self, file: &str, object: &ObjectRef, remark: &dyn Fn() -> Remark) {
        if self.warnings.len() >= MAX_WARNINGS {
            self.warnings_left_out += 1;
            return;
        }
        let remark = remark();
        let subject = Subject { object: Some(object.clone()), ..subject(file, &remark) };
        self.warnings.push(Warning { subject, message: remark.message });
    }

    fn with_warnings(
        &self,
        mut outcome: Outcome,
        mut all: Vec<Warning>,
        left_out: usize,
    ) -> Outcome {
        let left_out = left_out + outcome.warnings.len().saturating_sub(MAX_WARNINGS);
        outcome.warnings.truncate(MAX_WARNINGS);
        outcome.warnings.iter_mut().for_each(|warning| self.place(&mut warning.subject));
        all.append(&mut outcome.warnings);
        if left_out > 0 {
            let message = format!("{left_out} more warnings are not shown");
            all.push(Warning { subject: Subject::default(), message });
        }
        Outcome { warnings: all, ..outcome }
    }

    fn place(&self, subject: &mut Subject) {
        if let Some((position, base)) =
            subject.object.as_ref().and_then(|object| self.microservices.get(object))
            && let Some(source) =
                self.objects.get(*position).and_then(|object| object.sources.first())
        {
            let (path, line) = source.place_in_microservice(base, subject.field.as_deref());
            (subject.location, subject.field) = (Some(source.location(line)), Some(path));
            return;
        }
        let position = subject.object.as_ref().and_then(|object| self.positions.get(object));
        let Some(object) = position.and_then(|position| self.objects.get(*position)) else {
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

impl Object {
    /// An `AgentConfig` and an `Agent` make one node, and the `AgentConfig` has the last word.
    fn merge(&mut self, body: Body, source: Source) -> Result<(), Error> {
        let twin =
            self.sources.iter().find(|other| other.is_agent_config == source.is_agent_config);
        if let Some(twin) = twin {
            let message = format!("is also declared at {}", twin.location(twin.root.line));
            let remark = Remark::at(&source.root, "metadata.name", message);
            return Err(refusal(&source.file, remark).about(self.reference.clone()));
        }
        if let (Body::Agent(earlier), Body::Agent(later)) = (&mut self.body, body) {
            let first = std::mem::take(&mut **earlier);
            **earlier = if source.is_agent_config { later.or(first) } else { first.or(*later) };
        }
        self.sources.insert(usize::from(!source.is_agent_config), source);
        Ok(())
    }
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
