; The uninstaller. It is compiled before the setup, so that it can be signed like any other file.
;
;   /S              show nothing, and keep the GPU pack
;   /RemoveGpuPack  remove the GPU pack without a question
;   _?=FOLDER       run in place, so that the caller can wait; it must come last, with no quotes

!define UN "un."
SetCompressor /SOLID lzma
!include common.nsh

; NSIS makes an uninstaller only as a part of an installer. That one is thrown away.
OutFile unused.exe
!uninstfinalize '${COPY} "%1" uninstall.exe' = 0
Section
  WriteUninstaller uninstall.exe
SectionEnd

!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

Function un.onInit
  !insertmacro SetProductTexts
  Call un.NormaliseFolder
  StrCpy $AllUsers 1
  Call un.ReadInstallation
  ${If} $Installed != $INSTDIR
    StrCpy $AllUsers 0
    Call un.ReadInstallation
    Return
  ${EndIf}

  !insertmacro ReadIsAdmin
  ${If} $0 <> 0
    Return
  ${EndIf}
  StrCpy $2 0
  !insertmacro ReadSwitch /Elevated $2
  ${If} $2 = 1
  ${OrIf} ${Silent}
    !insertmacro Fail ${ERROR_ELEVATION_REQUIRED} \
      "$(^Name) is installed for all users, so only an administrator can remove it."
  ${EndIf}
  ${GetParameters} $0
  ExecShell runas "$INSTDIR\${UNINSTALLER}" "/Elevated $0"
  Quit
FunctionEnd

!ifdef PACK_MEGABYTES
  Function un.OfferToRemovePack
    StrCpy $2 0
    !insertmacro ReadSwitch /RemoveGpuPack $2
    ${If} $2 = 0
      MessageBox MB_YESNO|MB_ICONQUESTION \
        "$(^Name) may have downloaded files for the graphics card. Remove those too?" \
        /SD IDNO IDYES remove
      Return
    ${EndIf}
    remove:
    !insertmacro RunPackCommand remove
    ${If} $0 <> 0
      MessageBox MB_OK|MB_ICONEXCLAMATION \
        "The files for the graphics card could not be removed." /SD IDOK
    ${EndIf}
    RMDir "$INSTDIR\${PACK_PLACE}"
  FunctionEnd
!endif

Section Uninstall
  Call un.Lock
  InitPluginsDir
  StrCpy $ListPath "$PLUGINSDIR\files.dat"
  File "/oname=$PLUGINSDIR\files.dat" files.dat
  ; Windows does not delete a process's current folder.
  SetOutPath $TEMP
  StrCpy $Folder $INSTDIR

  ; An uninstaller that was copied elsewhere must not delete that folder's files of the same names.
  ${If} $Installed != $INSTDIR
  ${AndIfNot} ${FileExists} "$INSTDIR\${FILE_LIST}"
    !insertmacro Fail ${ERROR_INVALID_PARAMETER} "$(^Name) is not installed in $INSTDIR."
  ${EndIf}

  Call un.WaitUntilClosed
  !ifdef PACK_MEGABYTES
    Call un.OfferToRemovePack
  !endif
  Call un.RemoveListed

  ; The entry goes last, so that a run that fails can be repeated. If the folder is only a copy, the
  ; entry belongs to the original.
  ${If} $Installed == $INSTDIR
    ${If} $WasOnPath = 1
      Call un.RemoveFromPath
    ${EndIf}
    DeleteRegKey SHCTX "${APPS_KEY}"
  ${EndIf}
  Delete "$INSTDIR\${FILE_LIST}"
  Delete "$INSTDIR\${UNINSTALLER}"
  RMDir $INSTDIR
SectionEnd
