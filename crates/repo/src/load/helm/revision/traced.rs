//! A render's fields and draws, with where each draw is among the fields.

use flotilla_core::api::identity::Identity;
use flotilla_core::api::release_record::{Draw, Revision};

use crate::load::helm::calls::draws::class_of;
use crate::load::helm::fields::{Field, Place, Spot, fields, spots};
use crate::load::helm::instrument::functions::Class;
use crate::load::helm::template::{Objects, RunOutput};

#[derive(Default)]
pub struct Traced {
    pub draws: Vec<Draw>,
    pub fields: Vec<Field>,
    pub spots: Vec<Spot>,
}

impl Traced {
    pub fn new(draws: Vec<Draw>, objects: &Objects, namespace: &str) -> Self {
        let fields = fields(objects, namespace);
        Self { spots: spots(draws.iter(), &fields), draws, fields }
    }

    pub fn of_run(output: &RunOutput, namespace: &str) -> Self {
        Self::new(output.calls.draws.iter().map(|drawn| drawn.draw.clone()).collect(), &output.objects, namespace)
    }

    /// Leaves out the draws that are meant to differ at each upgrade.
    pub fn of_revision(revision: &Revision, namespace: &str) -> Self {
        let Some(own) = &revision.own else { return Self::default() };
        let mut objects = Objects::new();
        for mut object in own.changed.iter().cloned() {
            // Its own vault has every mask.
            let _ = own.vault.reveal(&mut object);
            objects.insert(Identity::of(&object), object);
        }
        let all = Self::new(revision.draws.clone(), &objects, namespace);
        let lasting = (0..all.draws.len()).filter(|index| !all.is_throwaway(*index));
        Self::new(lasting.map(|index| all.draws[index].clone()).collect(), &objects, namespace)
    }

    pub fn places(&self, draw: usize) -> impl Iterator<Item = &Place> {
        self.spots.iter().filter(move |spot| spot.draw == draw).map(|spot| &self.fields[spot.field].place)
    }

    pub fn is_located(&self, draw: usize) -> bool {
        self.places(draw).next().is_some()
    }

    pub fn is_password(&self, draw: usize) -> bool {
        class_of(&self.draws[draw]) == Class::Password
    }

    pub fn text_at(&self, place: &Place) -> Option<&str> {
        self.fields.iter().find(|field| field.place == *place).map(|field| field.text.as_str())
    }

    /// Charts draw a Job's name so that it runs again, and an annotation so that pods restart.
    fn is_throwaway(&self, draw: usize) -> bool {
        let names_a_job =
            self.places(draw).any(|place| place.object.kind.runs_once() && place.path == "/metadata/name");
        let is_a_note = |place: &Place| place.path.contains("/metadata/annotations/");
        let is_only_a_note = self.is_located(draw) && self.places(draw).all(is_a_note);
        let is_in_a_secret = self.places(draw).any(|place| place.object.kind.is_secret());
        self.is_password(draw) && !is_in_a_secret && (names_a_job || is_only_a_note)
    }
}
