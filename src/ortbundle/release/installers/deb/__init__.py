"""The installer for Debian and Ubuntu: a .deb, which dpkg-deb builds."""
