//! Git over SSH: one run of the `ssh` program for each fetch, push or listing, with Git's protocol on its standard
//! input and output.

mod address;
mod command;
mod connection;

use anyhow::{Result, bail};
use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream};

use super::deadline::Deadline;
use super::failure::to_git_error;
use crate::source::credentials::GitCredentials;
use address::SshAddress;
use command::SshCommand;
use connection::Connection;

pub struct SshTransport {
    credentials: GitCredentials,
    deadline: Deadline,
}

impl SshTransport {
    pub fn new(credentials: GitCredentials, deadline: Deadline) -> Self {
        Self { credentials, deadline }
    }

    fn connect(&self, url: &str, service: Service) -> Result<Connection> {
        let program = match service {
            Service::UploadPackLs => "git-upload-pack",
            Service::ReceivePackLs => "git-receive-pack",
            // git2 continues on the listing's stream, and does not ask.
            Service::UploadPack | Service::ReceivePack => bail!("the references were not listed first"),
        };
        let command = SshCommand::new(&SshAddress::parse(url)?, program, self.credentials.ssh_key.as_deref())?;
        Connection::open(command, self.deadline)
    }
}

impl SmartSubtransport for SshTransport {
    fn action(&self, url: &str, service: Service) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        Ok(Box::new(self.connect(url, service).map_err(to_git_error)?))
    }

    /// libgit2 has dropped the stream by now, which ends `ssh`.
    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}
