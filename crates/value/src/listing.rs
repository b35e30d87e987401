//! The values of many documents, as one list.

use std::sync::Arc;

use self_cell::self_cell;

use crate::{Document, Value};

type Values<'a> = Vec<Value<'a>>;

self_cell! {
    struct Cell {
        owner: Vec<Arc<Document>>,
        #[covariant]
        dependent: Values,
    }
}

/// A listing keeps some documents alive, and has their values side by side. Threads that share one neither follow a
/// pointer to each document nor write to its reference count.
pub struct Listing(Cell);

impl Listing {
    pub fn documents(&self) -> &[Arc<Document>] {
        self.0.borrow_owner()
    }

    pub fn values(&self) -> &[Value<'_>] {
        self.0.borrow_dependent()
    }
}

impl FromIterator<Arc<Document>> for Listing {
    fn from_iter<All: IntoIterator<Item = Arc<Document>>>(documents: All) -> Self {
        Self(Cell::new(Vec::from_iter(documents), |all| all.iter().map(|document| document.value()).collect()))
    }
}
