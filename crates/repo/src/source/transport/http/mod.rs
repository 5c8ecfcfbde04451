//! Git's smart HTTP protocol: a GET lists the references, and each later step is a POST.
//!
//! libgit2 sees each request as a stream that it first writes and then reads. Packs pass through in pieces, in both
//! directions, and are never held whole.

mod client;
mod proxy;
mod session;
mod tls;
mod transfer;

pub use tls::trust_authorities_in;

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream};

use super::deadline::Deadline;
use super::failure::{to_git_error, to_io_error};
use crate::source::credentials::GitCredentials;
use session::Session;
use transfer::{Download, PIECE_SIZE, Upload};

pub struct HttpTransport {
    credentials: GitCredentials,
    deadline: Deadline,
    /// Begun by the listing, and continued by the POSTs after it.
    session: Mutex<Option<Arc<Mutex<Session>>>>,
}

impl HttpTransport {
    pub fn new(credentials: GitCredentials, deadline: Deadline) -> Self {
        Self { credentials, deadline, session: Mutex::default() }
    }

    fn list_references(&self, url: &str, program: &'static str) -> Result<Box<dyn SmartSubtransportStream>> {
        let mut session = Session::new(url, program, self.credentials.clone(), self.deadline)?;
        let download = session.list_references()?;
        let session = Arc::new(Mutex::new(session));
        *lock(&self.session) = Some(session.clone());
        Ok(Box::new(Exchange { session, unsent: Vec::new(), upload: None, download: Some(download) }))
    }

    fn post(&self) -> Result<Box<dyn SmartSubtransportStream>> {
        let session = lock(&self.session).clone().context("the references were not listed first")?;
        Ok(Box::new(Exchange { session, unsent: Vec::new(), upload: None, download: None }))
    }
}

impl SmartSubtransport for HttpTransport {
    fn action(&self, url: &str, service: Service) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        let stream = match service {
            Service::UploadPackLs => self.list_references(url, "git-upload-pack"),
            Service::ReceivePackLs => self.list_references(url, "git-receive-pack"),
            Service::UploadPack | Service::ReceivePack => self.post(),
        };
        stream.map_err(to_git_error)
    }

    fn close(&self) -> Result<(), git2::Error> {
        *lock(&self.session) = None;
        Ok(())
    }
}

/// One request and its response. The first read ends the request.
struct Exchange {
    session: Arc<Mutex<Session>>,
    unsent: Vec<u8>,
    /// Begun only for a large request. A small one is sent whole, so that it can be repeated with credentials.
    upload: Option<Upload>,
    download: Option<Download>,
}

impl Exchange {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        if self.unsent.len() >= PIECE_SIZE {
            let upload = match self.upload.take() {
                Some(upload) => upload,
                None => lock(&self.session).begin_upload()?,
            };
            self.upload.insert(upload).send(&self.unsent)?;
            self.unsent.clear();
        }
        self.unsent.extend_from_slice(bytes);
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let download = match self.download.take() {
            Some(download) => download,
            None => self.end_request()?,
        };
        self.download.insert(download).read(buffer)
    }

    fn end_request(&mut self) -> Result<Download> {
        let unsent = std::mem::take(&mut self.unsent);
        let mut session = lock(&self.session);
        match self.upload.take() {
            Some(upload) => {
                upload.send(&unsent)?;
                session.end_upload(upload)
            }
            None => session.post(unsent.into()),
        }
    }
}

impl Write for Exchange {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes).map_err(to_io_error)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Exchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(buffer).map_err(to_io_error)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use super::*;

    const LISTING_HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: application/x-git-upload-pack-advertisement\r\n\
                                transfer-encoding: chunked\r\n\r\n";

    /// The address of a server that accepts one connection.
    fn serve_once(serve: impl FnOnce(TcpStream) -> io::Result<()> + Send + 'static) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/r.git", listener.local_addr().unwrap());
        std::thread::spawn(move || serve(listener.accept()?.0));
        url
    }

    fn skip_request(stream: &TcpStream) {
        BufReader::new(stream).lines().map_while(Result::ok).find(String::is_empty);
    }

    fn list(url: &str, deadline: Deadline) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        HttpTransport::new(GitCredentials::default(), deadline).action(url, Service::UploadPackLs)
    }

    #[tokio::test]
    async fn polls_share_a_connection_and_may_come_from_within_a_runtime() {
        let url = serve_once(|mut stream| {
            loop {
                skip_request(&stream);
                write!(stream, "{LISTING_HEAD}4\r\n0000\r\n0\r\n\r\n")?;
            }
        });
        for _ in 0..3 {
            // Like libgit2, this stops at the last packet, before the end of the body.
            list(&url, Deadline::start()).unwrap().read_exact(&mut [0; 4]).unwrap();
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    #[test]
    fn a_silent_or_trickling_server_is_given_up() {
        let short = Duration::from_secs(1);
        let long = Duration::from_secs(60);
        let silent = serve_once(|mut stream| io::copy(&mut stream, &mut io::sink()).map(drop));
        let error = list(&silent, Deadline::after(short, long)).err().unwrap();
        assert_eq!(error.message(), "timed out: the server was silent for 1s");

        let trickling = serve_once(|mut stream| {
            skip_request(&stream);
            stream.write_all(LISTING_HEAD.as_bytes())?;
            loop {
                stream.write_all(b"1\r\n0\r\n")?;
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let mut listing = list(&trickling, Deadline::after(long, 2 * short)).unwrap();
        let error = listing.read_to_end(&mut Vec::new()).unwrap_err();
        assert_eq!(error.to_string(), "timed out: the transfer took too long");
    }
}
