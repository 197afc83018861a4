# packaging/build fills in the version, and stages the files that this packs.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: rota
Version: @VERSION@
Release: @REVISION@
Summary: Batch scheduler for clusters of 1 to 500 nodes
License: MIT OR Apache-2.0
Packager: @MAINTAINER@
Requires: systemd
Suggests: pmix
Suggests: apptainer

%description
rota takes Slurm's configuration, scripts and commands. One program is the
controller, the agent of each node, and every command.

This package can be installed beside Slurm, Torque or Grid Engine: its
commands are run as "rota sbatch", "rota squeue" and so on.

%package compat
Summary: sbatch, squeue, qsub and other commands, as links to rota
BuildArch: noarch
Requires: rota = %{version}-%{release}
Conflicts: slurm, slurm-torque, slurm-ohpc, torque-client, gridengine, openpbs-client

%description compat
These links give the commands of the rota batch scheduler, and their manuals,
the names that they have in Slurm, Torque and Grid Engine.

%install
cp -a %{staged}/rota/usr %{staged}/rota-compat/usr %{buildroot}
install -D -m 644 -t %{buildroot}/usr/share/licenses/rota "%{checkout}"/LICENSE-*
mv %{buildroot}/usr/share/doc/rota/LICENSES-* %{buildroot}/usr/share/licenses/rota

%post
systemd-sysusers /usr/lib/sysusers.d/rota.conf
systemd-tmpfiles --create /usr/lib/tmpfiles.d/rota.conf
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    # On an upgrade. Jobs run on through this.
    [ "$1" -eq 1 ] || systemctl try-restart rota-controller.service rota-agent.service rota-rest.service
fi
exit 0

%preun
if [ "$1" -eq 0 ]; then
    systemctl --no-reload --quiet disable rota-rest.service rota-agent.service rota-controller.service
    [ ! -d /run/systemd/system ] || systemctl stop rota-rest.service rota-agent.service rota-controller.service
fi
exit 0

%postun
[ "$1" -gt 0 ] || [ ! -d /run/systemd/system ] || systemctl daemon-reload
exit 0

%files
/usr/bin/rota
/usr/lib/systemd/system/rota-*.service
/usr/lib/sysusers.d/rota.conf
/usr/lib/tmpfiles.d/rota.conf
/usr/share/bash-completion/completions/rota
/usr/share/fish/vendor_completions.d/rota.fish
/usr/share/zsh/site-functions/_rota
/usr/share/man/man*/rota*
%doc /usr/share/doc/rota
%license /usr/share/licenses/rota

%files compat -f %{staged}/compat.files
